package taskstore

// Size returns the bytes of payload that c carries, for a store that bounds its
// batches.
func Size(c Change) (bytes int) {
	switch c := c.(type) {
	case Answer:
		for _, answer := range c.Answers {
			bytes += len(answer)
		}
	case Ask:
		bytes = len(c.Question)
	case Park:
		bytes = len(c.State)
		for _, question := range c.Questions {
			bytes += len(question)
		}
	case Step:
		bytes = len(c.Record)
	case Complete:
		bytes = len(c.Result)
	case Fail:
		bytes = len(c.Error)
	}
	return bytes
}

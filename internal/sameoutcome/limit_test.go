package sameoutcome

import (
	"context"
	"sync"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A rival is another user's task, which wants the cluster's one place from the moment that the
// program has it. It must wait through all the program's waits, questions and moves, and then run.
type rival struct {
	submit sync.Once
	ran    chan struct{}
}

func (c *cluster) submitRival(ctx context.Context, n *node) {
	if _, err := n.tasks.As(c.caller("carol", "us")).Submit(context.WithoutCancel(ctx), toolName, object{"rival": true}, nil); err != nil {
		c.world.complain("the rival was refused: %v", err)
	}
}

func (c *cluster) runRival(ctx context.Context) error {
	defer chans.Nudge(c.rival.ran)
	active, err := c.store.List(ctx, taskstore.Everything(), taskstore.Active{}, 10)
	if err != nil || len(active) != 1 {
		c.world.complain("the rival ran as one of %d unfinished tasks: %v", len(active), err)
	}
	return nil
}

func (c *cluster) awaitRival() {
	if !c.await(c.rival.ran) {
		c.world.complain("the place never came free")
	}
}

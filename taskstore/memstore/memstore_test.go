package memstore_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/mcptasks/mcptasks/taskstore/memstore"
	"github.com/mcptasks/mcptasks/taskstore/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, memstore.New(), nil)
	goleak.VerifyNone(t)
}

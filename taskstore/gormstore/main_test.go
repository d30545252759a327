package gormstore_test

import (
	"testing"

	"github.com/mcptasks/mcptasks/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

package admin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/mcptasks/mcptasks/admin"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

type roleKey struct{}

func ExampleNew() {
	store := memstore.New() // the one that you gave to taskserver

	// Your sign-in middleware has put the operator's role in the context.
	authorize := func(r *http.Request) admin.Access {
		role := r.Context().Value(roleKey{})
		return admin.Access{View: role == "support" || role == "on-call", Cancel: role == "on-call"}
	}
	page, err := admin.New(store, authorize, &admin.Options{Hosts: []string{"ops.example.com"}})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/internal/tasks", page)

	stranger := httptest.NewRecorder()
	mux.ServeHTTP(stranger, httptest.NewRequest(http.MethodGet, "https://ops.example.com/internal/tasks", nil))
	fmt.Print(stranger.Body)
	// Output: You are not allowed to see this page.
}

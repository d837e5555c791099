package client

import (
	"context"
	"iter"

	"github.com/sandstate/sandstate/schemas"
)

// pages yields the items of every page. ask gives the command for the page that
// follows a cursor, and open a page's items and cursor. An error is the last
// thing that it yields.
func pages[Page, Item any](ctx context.Context, c *Client, ask func(after string) command, open func(Page) ([]Item, string)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		x := &exchange{Client: c}
		for after := ""; ; {
			page, err := call[Page](ctx, x, ask(after))
			if err != nil {
				yield(*new(Item), err)
				return
			}
			items, next := open(page)
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if after = next; next == "" {
				return
			}
		}
	}
}

// listOf asks for the pages of a kind whose list has no filter.
func listOf(kind string) func(after string) command {
	return func(after string) command {
		return command{kind: kind, verb: schemas.VerbList, request: schemas.PageRequest{After: after}}
	}
}

// gather returns all the items or none. Without an error the result is not nil,
// so that JSON gives it as a list.
func gather[Item any](items iter.Seq2[Item, error]) ([]Item, error) {
	all := []Item{}
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

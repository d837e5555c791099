package mcpserver

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

type keyInput struct {
	Key string `json:"key"`
}

type valueInput struct {
	keyInput
	Value string `json:"value"`
}

type recallInput struct {
	keyInput
	From int64 `json:"from,omitempty" jsonschema:"the byte of a value or the item of a list to start at; in a list, -5 gives the last five"`
}

type keysInput struct {
	paged
	Prefix string `json:"prefix,omitempty"`
}

func (s *server) addMemoryTools() {
	memory := s.Client.Store(s.Store)
	add(s, "memory_put", destroys, "Remember a value under a key, for later conversations too. It replaces the key's value.",
		func(ctx context.Context, in valueInput) (string, error) {
			e, err := memory.Put(ctx, schemas.StorePutRequest{Key: in.Key, Value: in.Value})
			return said(err, "remembered %d bytes", e.Size)
		})
	add(s, "memory_append", adds, "Add an item to the list under a key, such as a log of what has been tried.",
		func(ctx context.Context, in valueInput) (string, error) {
			e, err := memory.Append(ctx, schemas.StoreAppendRequest{StorePutRequest: schemas.StorePutRequest{Key: in.Key, Value: in.Value}})
			return said(err, "added item %d", e.Length-1)
		})
	add(s, "memory_get", reads, "Read a key's value or list.", s.recall)
	add(s, "memory_list", reads, "List the keys that are remembered.", func(ctx context.Context, in keysInput) (string, error) {
		text, err := lines(memory.Keys(ctx, schemas.StoreKeysRequest{Prefix: in.Prefix}), in.Skip, s.room(), func(e schemas.StoreEntry) string {
			if e.Type == schemas.EntryList {
				return fmt.Sprintf("%s\t%d items", oneLine(e.Key), e.Length)
			}
			return fmt.Sprintf("%s\t%d bytes", oneLine(e.Key), e.Size)
		})
		if schemas.CodeOf(err) == schemas.CodeNotFound { // its first write makes the store
			return "(none)", nil
		}
		return text, err
	})
	add(s, "memory_delete", destroys, "Forget a key.", func(ctx context.Context, in keyInput) (string, error) {
		_, err := memory.Delete(ctx, schemas.StoreDeleteRequest{Key: in.Key})
		return said(err, "forgotten")
	})
}

func (s *server) recall(ctx context.Context, in recallInput) (string, error) {
	memory := s.Client.Store(s.Store)
	e, err := memory.Get(ctx, schemas.StoreGetRequest{Key: in.Key})
	if err != nil {
		return "", err
	}
	if e.Type != schemas.EntryList {
		from := min(max(in.From, 0), e.Size)
		rest := e.Bytes()[from:]
		if len(rest) <= s.room() {
			return valid(rest), nil
		}
		piece := protocol.TrimRune(rest[:s.room()])
		return fmt.Sprintf("%s\n[the value goes on: give from=%d]", valid(piece), from+int64(len(piece))), nil
	}
	var out strings.Builder
	for item, err := range memory.Range(ctx, schemas.StoreRangeRequest{Key: in.Key, From: in.From}) {
		if err != nil {
			return "", err
		}
		line := clip(fmt.Sprintf("%d: %s\n", *item.Index, item.Bytes()), s.room())
		if out.Len()+len(line) > s.room() {
			return fmt.Sprintf("%s[more follow: give from=%d]", out.String(), *item.Index), nil
		}
		out.WriteString(line)
	}
	return out.String(), nil
}

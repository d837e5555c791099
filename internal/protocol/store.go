package protocol

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/sandstate/sandstate/internal/storecall"
	"github.com/sandstate/sandstate/schemas"
)

// The limits on stores.
const (
	MaxKey   = 4 << 10
	MaxValue = storecall.MaxValue
	// MaxVersions is how many versions of a key its history keeps.
	MaxVersions = 64
	maxItems    = 64
	maxStores   = 64
	maxTTL      = schemas.Duration(100 * 366 * 24 * time.Hour)
)

var storeVerbs = []Verb{
	verb[schemas.StorePutRequest, schemas.StoreEntry](schemas.KindStore, schemas.VerbPut, true, "Write a key's value, in pieces. The first write makes the store."),
	verb[schemas.StoreAppendRequest, schemas.StoreEntry](schemas.KindStore, schemas.VerbAppend, true, "Add to a key's list, likewise."),
	verb[schemas.StoreGetRequest, schemas.StoreEntry](schemas.KindStore, schemas.VerbGet, false, "Read a key, one of its versions or an item of its list, in pieces."),
	verb[schemas.StoreRangeRequest, schemas.StoreRange](schemas.KindStore, schemas.VerbRange, false, "Read a part of a key's list, in pages."),
	verb[schemas.StoreKeysRequest, schemas.StoreEntries](schemas.KindStore, schemas.VerbKeys, false, "List the keys that have a prefix, in pages."),
	verb[schemas.StoreHistoryRequest, schemas.StoreEntries](schemas.KindStore, schemas.VerbHistory, false, "Read a key's last 64 versions, in pages."),
	verb[schemas.StoreDeleteRequest, schemas.StoreEntry](schemas.KindStore, schemas.VerbDelete, true, "Delete a key."),
	verb[schemas.StoreBatchRequest, schemas.StoreBatch](schemas.KindStore, schemas.VerbBatch, true, "Change several keys at once, and keep a sandbox's snapshot with one."),
	verb[schemas.Empty, schemas.Store](schemas.KindStore, schemas.VerbInfo, false, "Read the store's state from the log."),
	verb[schemas.PageRequest, schemas.StoreList](schemas.KindStore, schemas.VerbList, false, "List a namespace's stores, in pages."),
	verb[schemas.EventsRequest, schemas.EventList](schemas.KindStore, schemas.VerbEvents, false, "Read its events as they are stored, in pages."),
	verb[schemas.Empty, schemas.Store](schemas.KindStore, schemas.VerbRemove, true, "Delete the store, with all its keys."),
	verb[schemas.Empty, schemas.Store](schemas.KindStore, schemas.VerbRepair, true, "Check its log and its index, and get past any damage."),
}

// normalizeStore is Normalize for the requests on stores.
func normalizeStore(v any) error {
	switch r := v.(type) {
	case *schemas.StorePutRequest:
		return normalizePut(r)
	case *schemas.StoreAppendRequest:
		switch {
		case r.Values == nil:
		case len(r.Values) == 0:
			return invalid("values must list at least one item")
		case r.Value != "" || len(r.ValueBase64) > 0 || r.Transfer != "":
			return invalid("give either values or one value")
		}
		return cmp.Or(tooLarge("items in one append", len(r.Values), maxItems), normalizePut(&r.StorePutRequest))
	case *schemas.StoreGetRequest:
		if r.Offset > 0 && r.Revision == 0 {
			return invalid("an offset needs the revision of the first piece, or the pieces could be of two values")
		}
		return cmp.Or(checkKey(r.Key), checkOffset(r.Offset))
	case *schemas.StoreRangeRequest:
		return cmp.Or(checkKey(r.Key), normalizeLimit(&r.Limit, MaxPage))
	case *schemas.StoreKeysRequest:
		return cmp.Or(tooLarge("bytes in the prefix or in after", max(len(r.Prefix), len(r.After)), MaxKey), normalizeLimit(&r.Limit, MaxPage))
	case *schemas.StoreHistoryRequest:
		if _, err := strconv.ParseUint(cmp.Or(r.After, "0"), 10, 64); err != nil {
			return invalid("after must be the next of the page before")
		}
		return cmp.Or(checkKey(r.Key), normalizeLimit(&r.Limit, MaxPage))
	case *schemas.StoreDeleteRequest:
		return checkKey(r.Key)
	case *schemas.StoreBatchRequest:
		return normalizeBatch(r)
	}
	return nil
}

func checkKey(key string) error {
	if key == "" {
		return invalid("key is missing")
	}
	return tooLarge("bytes in the key", len(key), MaxKey)
}

func normalizePut(r *schemas.StorePutRequest) error {
	err := cmp.Or(checkKey(r.Key), checkOffset(r.Offset), checkTransfer(r.Transfer, r.More || r.Offset > 0), normalizePiece("value", &r.Value, &r.ValueBase64))
	switch {
	case err != nil:
		return err
	case r.TTL < 0:
		return invalid("ttl cannot be negative")
	case r.TTL > maxTTL:
		return schemas.Errorf(schemas.CodeTooLarge, "a ttl is at most 100 years: without one the key stays for good")
	}
	return CheckSize("a value", min(r.Offset, MaxValue+1)+int64(len(r.ValueBase64)), MaxValue)
}

// CheckSize refuses what is larger than its limit.
func CheckSize(what string, size, limit int64) error {
	if size > limit {
		return schemas.Errorf(schemas.CodeTooLarge, "%s can have at most %v", what, schemas.Size(limit))
	}
	return nil
}

// normalizeStores checks and sorts the stores that a sandbox is given.
func normalizeStores(names *[]string) error {
	*names = slices.Compact(slices.Sorted(slices.Values(*names)))
	for _, name := range *names {
		if err := schemas.CheckName(schemas.KindStore, name); err != nil {
			return err
		}
	}
	return tooLarge("stores in one sandbox", len(*names), maxStores)
}

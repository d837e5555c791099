// Package seal keeps payloads out of the log's sight. A small one is
// encrypted into its event, under a key that lives in an object, and a large one
// goes to objects. Erasing an aggregate's objects thus erases both, and a small step
// costs one write.
package seal

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandstate/sandstate/internal/document"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// MaxSealed is the size of the largest payload that goes into an event.
	MaxSealed = 1 << 10
	keySize   = 32
	maxCached = 4096
)

var secrets = document.Kind[secret]{Name: "secret", Version: 1}

// secret is a permanent format.
type secret struct {
	Version int64 `msgpack:"version"`
	// Seal is for AES-256-GCM, and Sign for HMAC-SHA256.
	Seal []byte `msgpack:"seal"`
	Sign []byte `msgpack:"sign"`
}

type key struct {
	aead cipher.AEAD
	sign []byte
}

// Vault makes and remembers secrets. It is safe for concurrent use.
type Vault struct {
	store *objectstore.Store
	keys  *lru.Cache[string, key]
}

// NewVault returns one that knows none yet.
func NewVault(store *objectstore.Store) *Vault {
	keys, _ := lru.New[string, key](maxCached) // fails only for a size below one
	return &Vault{store: store, keys: keys}
}

// NewSecret stores one, and returns its id.
func (v *Vault) NewSecret(ctx context.Context, owner string) (string, error) {
	random := make([]byte, 2*keySize)
	_, _ = rand.Read(random) // never fails
	return secrets.Put(ctx, v.store, owner, secret{Version: secrets.Version, Seal: random[:keySize], Sign: random[keySize:]})
}

// Forget drops a secret from memory.
func (v *Vault) Forget(id string) { v.keys.Remove(id) }

func (v *Vault) key(ctx context.Context, id string) (key, error) {
	if k, ok := v.keys.Get(id); ok {
		return k, nil
	}
	s, err := secrets.Get(ctx, v.store, id)
	if err != nil {
		return key{}, err
	}
	k := key{sign: s.Sign}
	block, err := aes.NewCipher(s.Seal)
	if err == nil {
		k.aead, err = cipher.NewGCMWithRandomNonce(block)
	}
	if err != nil {
		return k, schemas.Errorf(schemas.CodeCorrupt, "secret %s is unreadable: %v", id, err)
	}
	v.keys.Add(id, k)
	return k, nil
}

// Encrypt appends data to out, sealed with a secret.
func (v *Vault) Encrypt(ctx context.Context, secret string, out, data []byte) ([]byte, error) {
	k, err := v.key(ctx, secret)
	if err != nil {
		return nil, err
	}
	return k.aead.Seal(out, nil, data, nil), nil
}

// Decrypt undoes [Vault.Encrypt].
func (v *Vault) Decrypt(ctx context.Context, secret string, sealed []byte) ([]byte, error) {
	k, err := v.key(ctx, secret)
	if err != nil {
		return nil, err
	}
	data, err := k.aead.Open(nil, nil, sealed, nil)
	if err != nil {
		return nil, schemas.Errorf(schemas.CodeCorrupt, "a payload does not open with secret %s", secret)
	}
	return data, nil
}

// Ring is the secrets of one run's history, its own last. A sealed payload starts
// with the index of its secret, which is the same in every fork.
type Ring struct {
	*Vault
	Secrets []string
}

// Seal stores v as JSON. owner tags any objects.
func (r Ring) Seal(ctx context.Context, owner string, v any) (*schemas.Payload, error) {
	data, err := protocol.Marshal(v)
	if err != nil {
		return nil, err
	}
	var p schemas.Payload
	if len(data) <= MaxSealed {
		own := len(r.Secrets) - 1
		if p.Sealed, err = r.Encrypt(ctx, r.Secrets[own], []byte{byte(own)}, data); err != nil {
			return nil, err
		}
		return &p, nil
	}
	for piece := range slices.Chunk(data, schemas.MaxPiece) {
		id, err := r.store.Put(ctx, owner, piece)
		if err != nil {
			return nil, err
		}
		p.Objects = append(p.Objects, id)
	}
	return &p, nil
}

// Bytes returns a payload's JSON.
func (r Ring) Bytes(ctx context.Context, p schemas.Payload) ([]byte, error) {
	if len(p.Objects) > 0 {
		var whole bytes.Buffer
		for _, id := range p.Objects {
			piece, err := r.store.Get(ctx, id)
			if err != nil {
				return nil, err
			}
			whole.Write(piece)
		}
		return whole.Bytes(), nil
	}
	if len(p.Sealed) == 0 || int(p.Sealed[0]) >= len(r.Secrets) {
		return nil, schemas.Errorf(schemas.CodeCorrupt, "a payload names no secret of its run")
	}
	return r.Decrypt(ctx, r.Secrets[p.Sealed[0]], p.Sealed[1:])
}

// Open decodes a payload into v. A nil one leaves v as it is.
func (r Ring) Open(ctx context.Context, p *schemas.Payload, v any) error {
	if p == nil {
		return nil
	}
	data, err := r.Bytes(ctx, *p)
	if err == nil && json.Unmarshal(data, v) != nil {
		err = schemas.Errorf(schemas.CodeCorrupt, "a payload is not the JSON that it should be")
	}
	return err
}

// Sign returns a digest of text that shows nothing once the run is erased.
func (r Ring) Sign(ctx context.Context, text string) (string, error) {
	k, err := r.key(ctx, r.Secrets[len(r.Secrets)-1])
	mac := hmac.New(sha256.New, k.sign)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil)[:16]), err
}

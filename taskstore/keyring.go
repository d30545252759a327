package taskstore

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrNoKey reports a task that is encrypted with a key that the store was not given. [Refused]
// is false for it: the same call works on a store that has the key.
var ErrNoKey = errors.New("the task is encrypted with a key that this store was not given")

// KeySize is the length of an encryption key.
const KeySize = 32

// A Keyring encrypts what users and tools wrote: a task's parts, outcome and status message.
// A store that has one calls its Admit and Apply in place of this package's, and opens what
// it reads. A nil Keyring encrypts nothing, and can open only what is plain.
//
// Each value is sealed with AES-256-GCM, under a key derived for its task and with its name
// as associated data. So it cannot be moved to another task or part unnoticed.
type Keyring struct{ keys []ringKey }

type ringKey struct {
	id     string // 8 hex digits, which reveal nothing about the secret
	secret []byte
}

// NewKeyring returns a keyring whose first key seals, and all of whose keys open. With no
// keys it returns nil.
func NewKeyring(keys ...[]byte) (*Keyring, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	k := new(Keyring)
	for i, secret := range keys {
		if len(secret) != KeySize {
			return nil, fmt.Errorf("encryption key %d has %d bytes, and must have %d random ones", i+1, len(secret), KeySize)
		}
		id, err := hkdf.Expand(sha256.New, secret, "mcptasks key ID", keyIDLength/2)
		if err != nil {
			return nil, err
		}
		k.keys = append(k.keys, ringKey{hex.EncodeToString(id), bytes.Clone(secret)})
	}
	return k, nil
}

// A sealed value is this mark, which no JSON or text starts with, then its key's ID, then the
// nonce and ciphertext.
const (
	sealedMark  = "\xffsealed\x01"
	keyIDLength = 8
)

// The associated data of what is not a part. No part has such a name.
const (
	outcomeName = " outcome"
	headerName  = " header"
)

func (k *Keyring) find(id string) *ringKey {
	for i := 0; k != nil && i < len(k.keys); i++ {
		if k.keys[i].id == id {
			return &k.keys[i]
		}
	}
	return nil
}

func (k *ringKey) cipherFor(taskID string) (cipher.AEAD, error) {
	derived, err := hkdf.Expand(sha256.New, k.secret, "mcptasks task "+taskID, KeySize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// privateFields are those of a header that users and tools wrote.
type privateFields struct {
	Message               string   `json:"message,omitempty"`
	CompletedElicitations []string `json:"completedElicitations,omitempty"`
}

// Admit is [Admit], and seals what it returns.
func (k *Keyring) Admit(n NewTask, unfinished int, now time.Time) (Write, error) {
	w, err := Admit(n, unfinished, now)
	if err != nil || k == nil {
		return w, err
	}
	return w, k.seal(&w, new(Task))
}

// Apply is [Apply], and seals what it returns. t must have been through [Keyring.Open].
func (k *Keyring) Apply(s Scope, t *Task, c Change, now time.Time) (Write, error) {
	w, err := Apply(s, t, c, now)
	// A plain task that a node holds stays plain, since that node has no keys.
	if err != nil || k == nil || t.Locked || w.Task.Revision == t.Revision || len(t.Keys) == 0 && t.Node != "" {
		return w, err
	}
	return w, k.seal(&w, t)
}

func (k *Keyring) seal(w *Write, before *Task) error {
	t, key := w.Task, &k.keys[0]
	aead, err := key.cipherFor(t.ID)
	if err != nil {
		return err
	}
	used := len(t.Keys) == 0 // a task's first key is always listed, which marks the task as encrypted
	seal := func(name string, plain []byte) []byte {
		used = true
		sealed := make([]byte, 0, len(sealedMark)+keyIDLength+len(plain)+aead.Overhead())
		return aead.Seal(append(append(sealed, sealedMark...), key.id...), nil, plain, []byte(name))
	}
	for name, data := range w.Parts {
		if len(data) > 0 {
			w.Parts[name] = seal(name, data)
		}
	}
	if w.Outcome != nil {
		w.Outcome = seal(outcomeName, w.Outcome)
	}
	switch same := t.Message == before.Message && slices.Equal(t.CompletedElicitations, before.CompletedElicitations); {
	case t.Message == "" && t.CompletedElicitations == nil:
		t.Sealed = nil
	case !same || t.Sealed == nil:
		private, err := json.Marshal(privateFields{t.Message, t.CompletedElicitations})
		if err != nil {
			return err
		}
		t.Sealed = seal(headerName, private)
	}
	t.Answered, t.ReadableFrom = nil, schemaVersion
	if used && !slices.Contains(t.Keys, key.id) {
		t.Keys = append(slices.Clip(t.Keys), key.id)
	}
	return nil
}

// Open is for a task that [DecodeHeader] has just returned. If the keyring has all its keys,
// it unlocks the task and fills in its message, which is "(damaged)" if it cannot be decrypted.
func (k *Keyring) Open(t *Task) {
	if !t.Locked || slices.ContainsFunc(t.Keys, func(id string) bool { return k.find(id) == nil }) {
		return
	}
	if t.Locked = false; t.Sealed == nil {
		return
	}
	var private privateFields
	if plain, err := k.OpenPart(t.ID, headerName, t.Sealed); err != nil || json.Unmarshal(plain, &private) != nil {
		private.Message = "(damaged)"
	}
	t.Message, t.CompletedElicitations = private.Message, private.CompletedElicitations
}

// OpenOutcome returns a task's stored outcome as it was given, or nil if the task is locked.
func (k *Keyring) OpenOutcome(t *Task, stored []byte) ([]byte, error) {
	if t.Locked {
		return nil, nil
	}
	return k.OpenPart(t.ID, outcomeName, stored)
}

// OpenPart returns a stored part as it was given.
func (k *Keyring) OpenPart(taskID, name string, stored []byte) ([]byte, error) {
	sealed, ok := bytes.CutPrefix(stored, []byte(sealedMark))
	if !ok || len(sealed) < keyIDLength {
		return stored, nil
	}
	key := k.find(string(sealed[:keyIDLength]))
	if key == nil {
		return nil, ErrNoKey
	}
	aead, err := key.cipherFor(taskID)
	if err != nil {
		return nil, err
	}
	plain, err := aead.Open(nil, nil, sealed[keyIDLength:], []byte(name))
	if err != nil {
		return nil, fmt.Errorf("%q of task %s is damaged, or was moved from elsewhere: %w", name, taskID, err)
	}
	return plain, nil
}

// lockedMessage stands for the message of a task that is locked.
const lockedMessage = "(encrypted)"

// needsNoKey reports whether c can be made to a task that is locked: it stores nothing of a
// user's, and starts no run.
func needsNoKey(c Change) bool {
	_, ok := c.(interface{ worksLocked() })
	return ok
}

func (Cancel) worksLocked()    {}
func (Expire) worksLocked()    {}
func (Recover) worksLocked()   {}
func (Unreserve) worksLocked() {}
func (Release) worksLocked()   {}

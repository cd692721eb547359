package config

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
)

// NewKey returns a random key.
func NewKey() Key {
	var k Key
	_, _ = rand.Read(k[:]) // documented never to fail
	return k
}

// Base64 returns the key as the file spells it. Nothing else reveals it.
func (k Key) Base64() string { return base64.StdEncoding.EncodeToString(k[:]) }

// String hides the key.
func (Key) String() string { return hidden }

// Format hides the key from every verb, %x and %#v included.
func (Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// LogValue hides the key from logs.
func (Key) LogValue() slog.Value { return slog.StringValue(hidden) }

// MarshalText hides the key from JSON.
func (Key) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// parseKey never quotes its input in an error.
func parseKey(text string) (Key, error) {
	if strings.HasPrefix(text, "<") || strings.Contains(text, "keygen") {
		return Key{}, errors.New("this is a placeholder, not a key")
	}
	raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	if err != nil {
		return Key{}, errors.New("the key is not valid base64; look for a missing or stray character")
	}
	if len(raw) != len(Key{}) {
		return Key{}, fmt.Errorf("the key has %d bytes, not 32", len(raw))
	}
	return Key(raw), nil
}

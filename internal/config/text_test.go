package config

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"
)

const byteOrderMark = "\uFEFF"

func inUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func inUTF32(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, c := range text {
		out = order.AppendUint32(out, uint32(c))
	}
	return string(out)
}

// encodings returns text in each encoding that vipd reads.
func encodings(text string) map[string]string {
	return map[string]string{
		"UTF-8":                  text,
		"UTF-8 with a mark":      byteOrderMark + text,
		"UTF-8 with two marks":   byteOrderMark + byteOrderMark + text,
		"UTF-16LE":               inUTF16(binary.LittleEndian, text),
		"UTF-16LE with a mark":   inUTF16(binary.LittleEndian, byteOrderMark+text),
		"UTF-16BE":               inUTF16(binary.BigEndian, text),
		"UTF-16BE with a mark":   inUTF16(binary.BigEndian, byteOrderMark+text),
		"UTF-16 with CRLF":       inUTF16(binary.LittleEndian, byteOrderMark+strings.ReplaceAll(text, "\n", "\r\n")),
		"UTF-16 with a DOS mark": inUTF16(binary.LittleEndian, byteOrderMark+text+"\x1a"),
	}
}

// withHook returns a file that ends in a command, on line 6, with no line break.
func withHook(command string) string {
	return head + "groups:\n  a:\n    mode: host\n    on_acquire: " + command
}

func TestEachEncodingKeepsEveryCharacter(t *testing.T) {
	const command = "logger café 東京 𝄞"
	for name, text := range encodings(withHook(command) + "\n") {
		t.Run(name, func(t *testing.T) {
			same(t, []Command{{"sh", "-c", command}}, mustParse(t, text).Groups[0].OnAcquire)
		})
	}
}

func TestKeyFileInEachEncoding(t *testing.T) {
	files := encodings("# clé\n" + testKey + "\n")
	files["Latin-1 comment"] = "# cl\xe9\n" + testKey + "\n"
	for name, text := range files {
		t.Run(name, func(t *testing.T) {
			inFolder(t, map[string]string{"v.yaml": "cluster: {key_file: key}\ngroups: {}\n", "key": text})
			cfg, err := Load("v.yaml")
			must(t, err)
			same(t, 1, len(cfg.Cluster.Keys))
			same(t, testKey, cfg.Cluster.Keys[0].Base64())
		})
	}
}

// halfAPair is a UTF-16LE surrogate that lacks its other half.
const halfAPair = "\x00\xd8"

func TestBadBytesInACommentAreIgnored(t *testing.T) {
	file := withHook("sync")
	for name, text := range map[string]string{
		"Latin-1":              file + " # caf\xe9\n",
		"Latin-1 after a mark": byteOrderMark + file + " # caf\xe9\n",
		"cut UTF-8":            file + " # \xe6\x9d",
		"half a pair":          inUTF16(binary.LittleEndian, "# ") + halfAPair + inUTF16(binary.LittleEndian, "\n"+file),
	} {
		t.Run(name, func(t *testing.T) { same(t, mustParse(t, file), mustParse(t, text)) })
	}
}

func TestBadBytesAreRefused(t *testing.T) {
	const (
		badValue = "f.yaml:6: groups.a.on_acquire: this value is not valid UTF-8; save the file as UTF-8"
		notText  = "the file has NUL bytes, so it is damaged or is not text; save it again as UTF-8"
	)
	file := withHook("sync")
	little, big := inUTF16(binary.LittleEndian, byteOrderMark+file+" # end"), inUTF16(binary.BigEndian, file+" # end")
	for name, c := range map[string]struct{ text, want string }{
		"Latin-1":              {withHook("logger caf\xe9"), badValue},
		"Latin-1 after a mark": {byteOrderMark + withHook("logger caf\xe9"), badValue},
		"Latin-1 in quotes":    {withHook("'logger caf\xe9'"), badValue},
		"U+FFFD":               {withHook("logger caf\uFFFD"), badValue},
		"half a pair":          {inUTF16(binary.LittleEndian, file) + halfAPair, badValue},
		"UTF-16LE, cut":        {little[:len(little)-1], "f.yaml:6: " + notText},
		"UTF-16BE, cut":        {big[:len(big)-1], "f.yaml:6: " + notText},
		"UTF-32LE":             {inUTF32(binary.LittleEndian, byteOrderMark+file), "f.yaml:1: " + notText},
		"UTF-32BE":             {inUTF32(binary.BigEndian, byteOrderMark+file), "f.yaml:1: " + notText},
		"NUL padding":          {file + "\n\x00\x00\x00", "f.yaml:7: " + notText},
		"one NUL":              {"\x00", "f.yaml:1: " + notText},
		"only a UTF-8 mark":    {byteOrderMark, "f.yaml:1: the file is empty"},
		"only a UTF-16 mark":   {"\xff\xfe", "f.yaml:1: the file has no settings"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse("f.yaml", []byte(c.text))
			wantError(t, err, c.want)
		})
	}
}

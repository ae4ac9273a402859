package config

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// typography undoes what word processors, web pages and other systems' editors
// do to plain text. No key or value of the configuration needs these characters.
var typography = strings.NewReplacer(
	"\r\r\n", "\n", "\r\n", "\n", "\r", "\n",
	"\ufeff", "", "\u200b", "", "\x1a", "",
	"\u00a0", " ", "\u202f", " ", "\u3000", " ",
	"\u201c", `"`, "\u201d", `"`, "\u2018", "'", "\u2019", "'",
	"\u2010", "-", "\u2011", "-", "\u2013", "-",
)

var (
	indentation = regexp.MustCompile(`(?m)^[ \t]+`)
	// foreign lines are Markdown's fences, and the comments that people put into JSON.
	foreign = regexp.MustCompile("(?m)^[ \t]*(```|//).*")
)

// PlainText returns a file as UTF-8 that YAML accepts, with its lines in place.
func PlainText(data []byte) (string, error) {
	decoded, err := encodingOf(data).NewDecoder().Bytes(data)
	if err != nil {
		return "", err
	}
	if len(data) > 0 && len(bytes.Trim(data, "\x00")) == 0 {
		return "", errors.New("the file has only zero bytes, as a crash can leave it; write it again")
	}
	text := typography.Replace(strings.TrimRight(string(decoded), "\x00"))
	return indentation.ReplaceAllStringFunc(foreign.ReplaceAllString(text, ""), expandTabs), nil
}

func encodingOf(data []byte) encoding.Encoding {
	starts := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	switch {
	case starts("\xff\xfe\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case starts("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case starts("\xff\xfe"), len(data) > 1 && data[0] != 0 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case starts("\xfe\xff"), len(data) > 1 && data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case utf8.Valid(data):
		return encoding.Nop
	}
	return charmap.Windows1252
}

func expandTabs(indent string) string {
	const tabStop = 8
	width := 0
	for _, c := range indent {
		if width++; c == '\t' {
			width += (tabStop - width%tabStop) % tabStop
		}
	}
	return strings.Repeat(" ", width)
}

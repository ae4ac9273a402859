package config

import (
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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
// The file is UTF-8, or UTF-16 with a byte order mark. Any other byte becomes
// U+FFFD, which does no harm in a comment and is refused anywhere else.
func PlainText(data []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data) // it replaces what it cannot decode
	return indentation.ReplaceAllStringFunc(foreign.ReplaceAllString(typography.Replace(string(decoded)), ""), expandTabs)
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

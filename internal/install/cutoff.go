package install

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
)

// endsHere follows a configuration that an install writes, if that would otherwise be taken for an earlier one cut off.
const endsHere = "# The file ends here."

var onlyEndsHere = regexp.MustCompile(`^(\s*` + regexp.QuoteMeta(endsHere) + `)+\s*$`)

// lastConfig returns the file that crishim last had in force. Without it, no cut shows.
func (h Host) lastConfig() []byte {
	last, _ := h.read(daemon.LastConfig(StateDir))
	return last
}

func isCutFrom(text []byte, earlier ...[]byte) bool {
	cfg, err := config.ParseFile(text, daemon.RuleNames())
	if err != nil {
		return false
	}
	cfg.Text = text
	return slices.ContainsFunc(earlier, func(whole []byte) bool { return cfg.CutFrom(whole, daemon.RuleNames()) })
}

// configIsCutOff goes by the files, since crishim may be down, or may not have read them yet.
func (h Host) configIsCutOff() bool {
	text, _ := h.read(configFile)
	return isCutFrom(text, h.lastConfig())
}

// asWhole returns a configuration that is known to be whole, in a form that crishim takes in place of current.
func (h Host) asWhole(text, current []byte) []byte {
	if rest, begins := bytes.CutPrefix(current, text); begins && onlyEndsHere.Match(rest) {
		text = current // as an earlier install wrote it
	}
	for last := h.lastConfig(); isCutFrom(text, current, last); {
		text = []byte(appendLine(config.PlainText(text), endsHere))
	}
	return text
}

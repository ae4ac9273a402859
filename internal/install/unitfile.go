package install

import (
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/unit"
	"github.com/kballard/go-shellquote"
)

// unitDirs are where systemd looks for units, the strongest first.
var unitDirs = []string{localUnits, "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// unitFromFiles says what systemd would of a unit, where none runs.
func (h Host) unitFromFiles(name string) (unit, error) {
	fragment, dropIns := "", map[string]string{}
	for _, dir := range slices.Backward(unitDirs) {
		if _, err := os.Stat(h.Root + path.Join(dir, name)); err == nil {
			fragment = path.Join(dir, name)
		}
		entries, _ := os.ReadDir(h.Root + path.Join(dir, name+".d")) // most do not exist
		for _, entry := range entries {
			if path.Ext(entry.Name()) == ".conf" {
				dropIns[entry.Name()] = path.Join(dir, name+".d", entry.Name())
			}
		}
	}
	if fragment == "" {
		return unit{}, nil
	}
	u := unit{"LoadState": "loaded", "ActiveState": "inactive", "FragmentPath": fragment}
	for _, file := range slices.Sorted(maps.Keys(dropIns)) {
		u["DropInPaths"] += " " + dropIns[file]
	}
	s, err := h.readService(u.files())
	for _, file := range s["EnvironmentFile"] {
		u["EnvironmentFiles"] += strings.TrimPrefix(file, "-") + "\n"
	}
	return u, err
}

// service has the values of each key in a unit's [Service] sections.
type service map[string][]string

func (h Host) readService(files []string) (service, error) {
	s := service{}
	for _, file := range files {
		data, err := h.read(file)
		if err != nil {
			return nil, err
		}
		options, err := systemd.DeserializeOptions(strings.NewReader(withoutComments(string(data))))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		for _, option := range options {
			switch {
			case option.Section != "Service":
			case option.Value == "":
				delete(s, option.Name)
			default:
				s[option.Name] = append(s[option.Name], option.Value)
			}
		}
	}
	return s, nil
}

func (s service) execStart() string { return strings.Join(s["ExecStart"], " ") }

// variable returns what a service's next process will have in its environment.
// The texts of its environment files beat the unit's own lines.
func (s service) variable(name string, envTexts []string) (value string) {
	for _, word := range split(strings.Join(s["Environment"], " ")) {
		if text, ok := strings.CutPrefix(word, name+"="); ok {
			value = text
		}
	}
	for _, text := range envTexts {
		if assigned, found := valueOf(text, regexp.QuoteMeta(name)); found {
			value = assigned
		}
	}
	return value
}

var commentLine = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)

// withoutComments leaves the lines that systemd reads. A comment may stand between two lines of one setting.
func withoutComments(text string) string {
	return commentLine.ReplaceAllString(strings.ReplaceAll(text, "\r\n", "\n"), "")
}

// split takes the words of a command line, whose quotes are like a shell's.
func split(text string) commandLine {
	words, _ := shellquote.Split(strings.ReplaceAll(text, "\\\n", " ")) // systemd too keeps what comes before a stray quote
	return words
}

var oneLine = strings.NewReplacer("\\\r\n", "", "\\\n", "", "\r\n", " ", "\n", " ")

// valueOf returns what an environment file assigns to a variable, on one line.
func valueOf(text, name string) (value string, found bool) {
	from, to, found := findValue(text, name)
	value = oneLine.Replace(text[from:to])
	if found && text[from-1] == '"' {
		value = strings.Join(split(`"`+value+`"`), "")
	}
	return value, found
}

//go:build e2e

package page

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"
)

// browser is a headless Chromium, driven by the WebDriver protocol.
type browser struct {
	*testing.T
	url string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startBrowser needs chromium and chromedriver on the PATH, where `test/tools/fetch browser` puts them.
func startBrowser(t *testing.T) browser {
	chromium, err := exec.LookPath("chromium")
	must(t, err)
	profile := t.TempDir()
	driver := exec.Command("chromedriver", "--port=0")
	out, err := driver.StdoutPipe()
	must(t, err)
	must(t, driver.Start())
	t.Cleanup(func() { _, _ = driver.Process.Kill(), driver.Wait() })

	b, started := browser{T: t}, regexp.MustCompile(`started successfully on port (\d+)`)
	for lines := bufio.NewScanner(out); b.url == ""; {
		if !lines.Scan() {
			t.Fatal("chromedriver did not start")
		} else if port := started.FindStringSubmatch(lines.Text()); port != nil {
			b.url = "http://127.0.0.1:" + port[1] + "/session"
		}
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1280,900", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 { // as which it does not start otherwise
		args = append(args, "--no-sandbox")
	}
	var session struct{ SessionID string }
	b.call(http.MethodPost, "", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": object{"binary": chromium, "args": args}, "goog:loggingPrefs": object{"browser": "ALL"},
	}}}, &session)
	b.url += "/" + session.SessionID
	t.Cleanup(func() { b.call(http.MethodDelete, "", nil, nil) })
	return b
}

type object = map[string]any

func (b browser) call(method, path string, parameters object, result any) {
	b.Helper()
	var body bytes.Buffer
	if parameters != nil {
		must(b.T, json.NewEncoder(&body).Encode(parameters))
	}
	request, err := http.NewRequest(method, b.url+path, &body)
	must(b.T, err)
	response, err := http.DefaultClient.Do(request)
	must(b.T, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if must(b.T, err); response.StatusCode != http.StatusOK {
		b.Fatalf("%s %v: %s", path, parameters, answer)
	}
	must(b.T, json.Unmarshal(answer, &struct{ Value any }{result}))
}

func (b browser) open(path string) {
	b.call(http.MethodPost, "/url", object{"url": "file://" + path}, nil)
}

// click clicks the first element that an XPath finds, as a person would.
func (b browser) click(xpath string) {
	b.Helper()
	var element map[string]string
	b.call(http.MethodPost, "/element", object{"using": "xpath", "value": xpath}, &element)
	for _, id := range element {
		b.call(http.MethodPost, "/element/"+id+"/click", object{}, nil)
	}
}

func (b browser) evaluate(expression string, result any) {
	b.Helper()
	b.call(http.MethodPost, "/execute/sync", object{"script": "return " + expression, "args": []any{}}, result)
}

// visible returns the text of each element that a selector finds, and that is not hidden.
func (b browser) visible(selector string) (texts []string) {
	b.Helper()
	b.evaluate("[...document.querySelectorAll('"+selector+"')].filter(e => e.checkVisibility()).map(e => e.innerText)", &texts)
	return texts
}

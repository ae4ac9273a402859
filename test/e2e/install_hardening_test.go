//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/crishim/crishim/test/node"
)

// These steps of TestInstall restart the packaged unit beside what its hardening could trip over.

// restartHealthy waits for a new crishim that has no problem, and its watch.
func (m machine) restartHealthy() {
	m.Helper()
	m.sh("timeout -k 1 30 systemctl restart crishim")
	must(m, node.Await(20*second, "a healthy crishim", func() error {
		out, err := m.node.Run("crishim", "status", "-o", "json")
		if err == nil && !strings.Contains(out, `"watch": "up"`) {
			err = errors.New(out)
		}
		return err
	}))
}

// restartBesideDeadMounts has what a CSI driver leaves: a FUSE mount whose
// server has died, and one whose server hangs. systemd has to make both read-only.
func restartBesideDeadMounts(m machine) {
	const dir = "/var/lib/kubelet/plugins/fuse"
	server := m.sh(`mkdir -p ` + dir + `/dead ` + dir + `/hung && cd ` + dir + `
		fuse() { exec 3<>/dev/fuse; mount -i -c -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 "$1" "$PWD/$1"; }
		(fuse dead)
		fuse hung
		sleep 600 </dev/null >/dev/null 2>&1 &
		echo $!`)
	defer m.sh("kill " + server + " && umount -c -l " + dir + "/dead " + dir + "/hung")
	if out := m.sh("cd " + dir + "; ls dead 2>&1 || true; timeout -s KILL 0.5 ls hung 2>/dev/null || echo $?"); !strings.Contains(out, "not connected") || !strings.HasSuffix(out, "137") {
		m.Fatalf("the mounts are not dead and hung: %s", out)
	}
	began := time.Now()
	m.restartHealthy()
	m.Logf("the restart took %v", time.Since(began).Round(time.Millisecond))
}

// watchWithCredentialProgram has the habits of the clouds' programs: it lives in
// a home folder and reads its secret there, and needs a scratch file and a child process.
func watchWithCredentialProgram(m machine) {
	home := "/home"
	if strings.HasPrefix(m.node.Dir, home) { // which is about to be covered
		home = "/root"
	}
	pem := m.node.Read("kubelet.pem")
	credential, err := json.Marshal(map[string]any{
		"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential",
		"status": map[string]string{"clientCertificateData": pem, "clientKeyData": pem},
	})
	must(m, err)
	m.sh("mount -t tmpfs home " + home + " && cp /etc/kubernetes/kubelet.conf /run/")
	defer m.sh("mv /run/kubelet.conf /etc/kubernetes/ && umount " + home + " && systemctl restart crishim")
	m.write(home+"/.cloud/credentials", string(credential))
	m.write(home+"/bin/get-token", "#!/bin/sh\nset -e\nscratch=$(mktemp)\ncp "+home+"/.cloud/credentials \"$scratch\"\ncat \"$scratch\"\n")
	m.sh("chmod 700 " + home + "/bin/get-token")
	m.write("/etc/kubernetes/kubelet.conf", node.Kubeconfig(`{"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "`+home+`/bin/get-token"}}`))
	m.restartHealthy()
	var out string
	must(m, node.Await(20*second, "the kubelet to call the new process", func() (err error) {
		out, err = m.node.Run("crishim", "doctor")
		return err
	}))
	if strings.Contains(out, "cannot tell") {
		m.Errorf("doctor cannot use the program: %s", out)
	}
}

//go:build e2e && linux

package fleet

import "testing"

// TestFleet is one story on one cluster, as its platform team and its app teams would live it.
// A step that cannot go on ends the test. One that only finds something wrong does not.
func TestFleet(t *testing.T) {
	c := startCluster(t)
	for _, step := range []struct {
		name string
		run  func(proof)
	}{
		{"InstallOnBrokenNodes", proof.install},
		{"OldPodEndings", proof.addOldPodEndings},
		{"LateNode", proof.joinLate},
		{"StartPods", proof.startPods},
		{"StartPrometheus", proof.startPrometheus},
		{"FailedNodeBlocksNoOther", proof.installPastFailure},
		{"InstallerKeepsItsError", proof.keepError},
		{"NodesShowCrishim", proof.finishInstall},
		{"AgentIsUnprivileged", proof.checkPrivileges},
		{"AgentSeesNoOtherPod", proof.startNeighbour},
		{"Observe", proof.observe},
		{"EnforceOneNamespace", proof.enforceShop},
		{"FollowLogs", proof.followLogs},
		{"Events", proof.endPodsBadly},
		{"Metrics", proof.countEndings},
		{"AgentResumes", proof.replaceAgent},
		{"LogPipeline", proof.readShippedLines},
		{"Drain", proof.drain},
		{"Queries", proof.runQueries},
		{"SilentNode", proof.loseNode},
		{"AppTeamAsks", proof.askAsAppTeam},
		{"OtherTeamIsRefused", proof.askAsOtherTeam},
		{"NoEventIsRepeated", proof.countEvents},
		{"OldPodEndingExpires", proof.awaitExpiry},
		{"Uninstall", proof.uninstall},
	} {
		finished := false
		if passed := t.Run(step.name, func(t *testing.T) { step.run(proof{t, c}); finished = true }); !passed && !finished {
			t.FailNow()
		}
	}
}

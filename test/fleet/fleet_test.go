//go:build e2e && linux

package fleet

import "testing"

// TestFleet is one story on one cluster, as its platform team and its app teams would live it.
// A step that cannot go on ends the test. One that only finds something wrong does not.
func TestFleet(t *testing.T) {
	startCluster(t).run(t, []step{
		{"InstallOnBrokenNodes", proof.install},
		{"OldPodEndings", proof.addOldPodEndings},
		{"LateNode", proof.joinLate},
		{"StartPods", proof.startPods},
		{"StartPrometheus", proof.startPrometheus},
		{"FailedNodeBlocksNoOther", proof.installPastFailure},
		{"InstallerKeepsItsError", proof.keepError},
		{"LogsRoleIsNotRoot", proof.useLogsRole},
		{"NodesShowCrishim", proof.finishInstall},
		{"AgentIsUnprivileged", proof.checkPrivileges},
		{"AgentSeesNoOtherPod", proof.startNeighbour},
		{"StolenAgent", proof.useAgentsToken},
		{"StolenController", proof.useControllersToken},
		{"StolenNode", proof.useKubeletsCredentials},
		{"Observe", proof.observe},
		{"EnforceOneNamespace", proof.enforceShop},
		{"PauseAndBadConfig", proof.pauseAndSpoil},
		{"FollowLogs", proof.followLogs},
		{"Events", proof.endPodsBadly},
		{"KilledControllerLosesNothing", proof.countRollouts},
		{"MissingConfig", proof.restoreConfig},
		{"Metrics", proof.countEndings},
		{"AgentResumes", proof.replaceAgent},
		{"LogPipeline", proof.readShippedLines},
		{"Drain", proof.drain},
		{"Queries", proof.runQueries},
		{"SilentNode", proof.loseNode},
		{"DeveloperAsks", proof.askAsDeveloper},
		{"LostNode", proof.deleteLostNode},
		{"AppTeamAsks", proof.askAsAppTeam},
		{"OtherTeamIsRefused", proof.askAsOtherTeam},
		{"NoEventIsRepeated", proof.countEvents},
		{"OldPodEndingExpires", proof.awaitExpiry},
		{"RepairStopsRollout", proof.repairNode},
		{"DeletedReleaseObserves", proof.deleteRelease},
		{"Uninstall", proof.uninstall},
	})
}

type step struct {
	name string
	run  func(proof)
}

func (c *cluster) run(t *testing.T, steps []step) {
	for _, step := range steps {
		finished := false
		if passed := t.Run(step.name, func(t *testing.T) { step.run(proof{t, c}); finished = true }); !passed && !finished {
			t.FailNow()
		}
	}
}

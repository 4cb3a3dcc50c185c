package backend

import (
	"time"

	dc "go.temporal.io/server/common/dynamicconfig"
)

// tuning fits a server made for large shared clusters to one user on one machine.
func tuning() dc.StaticClient {
	const unlimited = 1_000_000
	return dc.StaticClient{
		dc.EnableServerVersionCheck.Key(): false,

		// Latency.
		dc.EnableEagerWorkflowStart.Key():            true,
		dc.EnableActivityEagerExecution.Key():        true,
		dc.TransferProcessorMaxPollRPS.Key():         10_000,
		dc.TimerProcessorMaxPollRPS.Key():            100,
		dc.TimerProcessorMaxTimeShift.Key():          20 * time.Millisecond,
		dc.MatchingNumTaskqueueReadPartitions.Key():  1,
		dc.MatchingNumTaskqueueWritePartitions.Key(): 1,
		dc.WorkflowIdReuseMinimalInterval.Key():      time.Duration(0),

		// There are no other tenants to protect.
		dc.FrontendRPS.Key():                                         unlimited,
		dc.FrontendMaxNamespaceRPSPerInstance.Key():                  unlimited,
		dc.FrontendMaxNamespaceVisibilityRPSPerInstance.Key():        unlimited,
		dc.FrontendMaxConcurrentLongRunningRequestsPerInstance.Key(): unlimited,
		dc.HistoryRPS.Key():                                          unlimited,
		dc.MatchingRPS.Key():                                         unlimited,
		dc.HistoryPersistenceMaxQPS.Key():                            unlimited,
		dc.MatchingPersistenceMaxQPS.Key():                           unlimited,

		// Memory: a waiting run needs no more than its rows on disk.
		dc.HistoryCacheHostLevelMaxSize.Key():             1024,
		dc.XDCCacheMaxSizeBytes.Key():                     1, // serves only replication
		dc.TransferProcessorSchedulerWorkerCount.Key():    32,
		dc.TimerProcessorSchedulerWorkerCount.Key():       16,
		dc.MemoryTimerProcessorSchedulerWorkerCount.Key(): 4,
		dc.VisibilityProcessorSchedulerWorkerCount.Key():  1,

		// Faults. A restart redoes the tasks since the last checkpoint. Timers do not count while the
		// machine sleeps, so the clock is read again often. No task is given up, however long a disk
		// stays full.
		dc.TransferProcessorUpdateAckInterval.Key():   5 * time.Second,
		dc.TimerProcessorUpdateAckInterval.Key():      5 * time.Second,
		dc.VisibilityProcessorUpdateAckInterval.Key(): 5 * time.Second,
		dc.TimerProcessorMaxPollInterval.Key():        10 * time.Second,
		dc.HistoryTaskDLQEnabled.Key():                false,

		// What would otherwise need the system worker.
		dc.EnableCHASMSchedulerCreation.Key():         true,
		dc.CHASMSchedulerCreationRolloutPercent.Key(): 100,
		dc.EnableCHASMSchedulerSentinels.Key():        false,
		dc.EnableParentClosePolicyWorker.Key():        false,
		dc.FrontendEnableBatcher.Key():                false,
	}
}

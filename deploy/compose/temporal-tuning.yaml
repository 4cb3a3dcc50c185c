frontend.enableServerVersionCheck: [{ value: false }]
system.enableRingpopTLS: [{ value: true }]

# The defaults spread the load of a large cluster, and cost about 100 ms a step.
history.transferProcessorMaxPollRPS: [{ value: 10000 }]
history.timerProcessorMaxTimeShift: [{ value: 20ms }]
matching.numTaskqueueReadPartitions: [{ value: 1 }]
matching.numTaskqueueWritePartitions: [{ value: 1 }]

package metrics

import (
	"runtime"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"time"
)

// runtimeSeries adds the go_ series, under the names that Prometheus's own client gives them.
func runtimeSeries(out page) {
	out.gauge("go_info", "Information about the Go environment.", "version")(1, runtime.Version())
	out.gauge("go_goroutines", "Number of goroutines that currently exist.")(float64(runtime.NumGoroutine()))
	threads, _ := runtime.ThreadCreateProfile(nil)
	out.gauge("go_threads", "Number of OS threads created.")(float64(threads))
	out.gauge("go_sched_gomaxprocs_threads", "Threads that can run Go code at once (GOMAXPROCS).")(float64(runtime.GOMAXPROCS(0)))
	collectorSeries(out)
	memorySeries(out)
}

func collectorSeries(out page) {
	settings := []runtimemetrics.Sample{{Name: "/gc/gogc:percent"}, {Name: "/gc/gomemlimit:bytes"}}
	runtimemetrics.Read(settings)
	out.gauge("go_gc_gogc_percent", "Growth of the heap that starts a garbage collection (GOGC).")(float64(settings[0].Value.Uint64()))
	out.gauge("go_gc_gomemlimit_bytes", "The Go runtime's memory limit (GOMEMLIMIT).")(float64(settings[1].Value.Uint64()))

	pauses := distribution{points: []float64{0, .25, .5, .75, 1}}
	stats := debug.GCStats{PauseQuantiles: make([]time.Duration, len(pauses.points))}
	debug.ReadGCStats(&stats)
	for _, pause := range stats.PauseQuantiles {
		pauses.values = append(pauses.values, pause.Seconds())
	}
	pauses.sum, pauses.count = stats.PauseTotal.Seconds(), float64(stats.NumGC)
	out.summary("go_gc_duration_seconds", "Time for which garbage collections stopped the program.", pauses)
	out.gauge("go_memstats_last_gc_time_seconds", "Unix time of the last garbage collection.")(float64(stats.LastGC.UnixNano()) / 1e9)
}

func memorySeries(out page) {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	add := func(kind metricType, name, help string, value uint64) {
		out.family(kind, "go_memstats_"+name, help, nil)(float64(value))
	}
	add(counterType, "alloc_bytes_total", "Bytes ever allocated on the heap.", m.TotalAlloc)
	add(counterType, "mallocs_total", "Objects ever allocated on the heap.", m.Mallocs)
	add(counterType, "frees_total", "Objects ever freed on the heap.", m.Frees)
	add(gaugeType, "alloc_bytes", "Bytes of objects on the heap.", m.Alloc)
	add(gaugeType, "sys_bytes", "Bytes obtained from the system.", m.Sys)
	add(gaugeType, "heap_alloc_bytes", "Bytes of objects on the heap.", m.HeapAlloc)
	add(gaugeType, "heap_sys_bytes", "Bytes obtained from the system for the heap.", m.HeapSys)
	add(gaugeType, "heap_idle_bytes", "Bytes of the heap that wait to be used.", m.HeapIdle)
	add(gaugeType, "heap_inuse_bytes", "Bytes of the heap that are in use.", m.HeapInuse)
	add(gaugeType, "heap_released_bytes", "Bytes of the heap that were given back to the system.", m.HeapReleased)
	add(gaugeType, "heap_objects", "Objects on the heap.", m.HeapObjects)
	add(gaugeType, "stack_inuse_bytes", "Bytes in use for stacks.", m.StackInuse)
	add(gaugeType, "stack_sys_bytes", "Bytes obtained from the system for stacks.", m.StackSys)
	add(gaugeType, "mspan_inuse_bytes", "Bytes in use for mspan structures.", m.MSpanInuse)
	add(gaugeType, "mspan_sys_bytes", "Bytes obtained from the system for mspan structures.", m.MSpanSys)
	add(gaugeType, "mcache_inuse_bytes", "Bytes in use for mcache structures.", m.MCacheInuse)
	add(gaugeType, "mcache_sys_bytes", "Bytes obtained from the system for mcache structures.", m.MCacheSys)
	add(gaugeType, "buck_hash_sys_bytes", "Bytes of the profiler's hash table.", m.BuckHashSys)
	add(gaugeType, "gc_sys_bytes", "Bytes of the garbage collector's own data.", m.GCSys)
	add(gaugeType, "other_sys_bytes", "Bytes of the runtime's other data.", m.OtherSys)
	add(gaugeType, "next_gc_bytes", "Size of the heap at the next garbage collection.", m.NextGC)
}

// The clock of the contenders that make their own requests.

package main

import (
	"fmt"
	"log"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A stopwatch counts the requests that finish between the end of the warm-up and its own.
type stopwatch struct {
	warmUp, measured time.Duration
	finished         atomic.Int64
}

func newStopwatch(args []string) *stopwatch {
	seconds := func(text string) time.Duration {
		return time.Duration(must(strconv.ParseFloat(text, 64)) * float64(time.Second))
	}
	return &stopwatch{warmUp: seconds(args[0]), measured: seconds(args[1])}
}

// timeCalls repeats several calls side by side, each made by newCall, and reports. The warm-up
// lasts until each has been answered, so that no connection is opened on the clock.
func (s *stopwatch) timeCalls(concurrency int, newCall func() func()) {
	var started sync.WaitGroup
	started.Add(concurrency)
	for range concurrency {
		go func() {
			call := newCall()
			call()
			started.Done()
			started.Wait()
			for {
				call()
				s.finished.Add(1)
			}
		}()
	}
	started.Wait()
	s.report()
}

// report waits while other goroutines work, and prints the line that the race reads.
func (s *stopwatch) report() {
	time.Sleep(s.warmUp)
	before, start, cpuBefore := s.finished.Load(), time.Now(), cpuTime()
	time.Sleep(s.measured)
	requests, wall, cpu := s.finished.Load()-before, time.Since(start), cpuTime()-cpuBefore
	each := func(span time.Duration) float64 { return float64(span) / float64(requests) }
	fmt.Printf("%d requests, %.1f ns each, %.1f ns of CPU each\n", requests, each(wall), each(cpu))
}

// cpuTime is the user and system time of all threads. Linux only estimates how it divides
// between the two; the sum is exact.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

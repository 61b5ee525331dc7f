// Command fasthttp is the Go rival: its servers, its client and its in-memory workloads.
//
// A server takes ADDR last and prints the address it listens on. The others take COUNTER last,
// the file in which they count their requests, and run until they are killed.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
)

func main() {
	log.SetFlags(0)
	runtime.GOMAXPROCS(1)
	if len(os.Args) < 2 {
		log.Fatal("name a contender; main.go lists them")
	}
	name, args := os.Args[1], os.Args[2:]
	switch fmt.Sprint(name, "/", len(args)) {
	case "echo/1":
		serve(newServer(echo), args[0])
	case "lean-echo/1":
		server := newServer(echo)
		server.ReduceMemoryUsage = true
		serve(server, args[0])
	case "blocked/1":
		runtime.GOMAXPROCS(2)
		serve(newServer(blocking), args[0])
	case "files/2":
		serve(newServer(files(args[0])), args[1])
	case "client/3":
		loopbackClient(args[0], number(args[1]), openCounter(args[2]))
	case "memory-server/3":
		memoryServer(number(args[0]), number(args[1]), openCounter(args[2]))
	case "memory-client/1":
		memoryClient(openCounter(args[0]))
	case "memory-both/2":
		bothInMemory(number(args[0]), openCounter(args[1]))
	case "tcp-both/2":
		bothOverTCP(number(args[0]), openCounter(args[1]))
	default:
		log.Fatalf("no contender takes the arguments %q", os.Args[1:])
	}
}

func number(text string) int {
	return must(strconv.Atoi(text))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Goroutines that wait in known places. It writes the runtime's own dump of them to the file "truth",
// prints "ready PID", and ends with its input. With a number, it parks so many more.
//
// With "serve", it serves requests from clients of its own instead: behind a mutex, a full channel, or nothing.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"
)

type ledger struct {
	sync.RWMutex
	entries int
}

var slots = make(chan int, 2)

func inlinedNap(length time.Duration) { time.Sleep(length) }

//go:noinline
func audit(books *ledger, length time.Duration) {
	books.Lock()
	inlinedNap(length)
	books.Unlock()
}

//go:noinline
func lookUp(books *ledger) int {
	books.RLock()
	defer books.RUnlock()
	return books.entries
}

// It has been through the same lock, and holds another.
//
//go:noinline
func bystander(books *ledger) {
	lookUp(books)
	own := new([64]sync.Mutex)
	own[63].Lock()
	defer own[63].Unlock()
	time.Sleep(time.Hour)
}

//go:noinline
func convert(length time.Duration) {
	slots <- 1
	inlinedNap(length)
	<-slots
}

//go:noinline
func choose(one, other chan int) {
	select {
	case <-one:
	case <-other:
	}
}

//go:noinline
func fetch(address string) {
	connection, _ := net.Dial("tcp", address)
	connection.Read(make([]byte, 1))
}

func serve(listener net.Listener, books *ledger, work string) {
	go http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		switch work {
		case "mutex":
			audit(books, 20*time.Millisecond)
		case "channel":
			convert(40 * time.Millisecond)
		default:
			inlinedNap(15 * time.Millisecond)
		}
	}))
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	for range [8]int{} {
		go func() {
			for {
				if answer, err := client.Get("http://" + listener.Addr().String()); err == nil {
					answer.Body.Close()
				}
			}
		}()
	}
	time.Sleep(1500 * time.Millisecond)
}

func main() {
	books, arguments := new(ledger), append(os.Args, "0")
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	if arguments[1] == "serve" {
		serve(listener, books, arguments[2])
		return
	}
	go bystander(books)
	time.Sleep(50 * time.Millisecond)
	go audit(books, time.Hour)
	time.Sleep(50 * time.Millisecond)
	for range [5]int{} {
		go lookUp(books)
		go convert(time.Hour)
	}
	go fetch(listener.Addr().String())
	for more, _ := strconv.Atoi(arguments[1]); more >= 0; more-- {
		go choose(make(chan int), make(chan int))
	}
	time.Sleep(200 * time.Millisecond)
	dump := make([]byte, 1<<20)
	os.WriteFile("truth", dump[:runtime.Stack(dump, true)], 0o600)
	os.WriteFile("address", []byte(listener.Addr().String()), 0o600)
	fmt.Println("ready", os.Getpid())
	io.ReadAll(os.Stdin)
	listener.Close()
}

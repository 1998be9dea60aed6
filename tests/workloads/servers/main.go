// A server for the benchmark, with 10,000 parked goroutines. It prints its port. A request encodes a
// document and waits 2 ms for a backend.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"time"
)

type item struct {
	ID   int
	Name string
}

func converse(connection net.Conn, document []item) {
	defer connection.Close()
	message := make([]byte, 1)
	for {
		if _, err := connection.Read(message); err != nil {
			return
		}
		if _, err := json.Marshal(document); err != nil {
			log.Fatal(err)
		}
		time.Sleep(2 * time.Millisecond)
		if _, err := connection.Write(message); err != nil {
			return
		}
	}
}

func main() {
	never := make(chan struct{})
	for count := 0; count < 10_000; count++ {
		go func() { <-never }()
	}
	document := make([]item, 3000)
	for number := range document {
		document[number] = item{number, fmt.Sprint("item ", number)}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready", listener.Addr().(*net.TCPAddr).Port)
	for {
		connection, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go converse(connection, document)
	}
}

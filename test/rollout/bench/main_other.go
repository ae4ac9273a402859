//go:build !linux

package main

import (
	"log"

	"github.com/crishim/crishim/test/node"
)

func main() { log.Fatal("bench-rollout: ", node.Possible()) }

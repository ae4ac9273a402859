//go:build !linux

package main

import "github.com/crishim/crishim/test/node"

func onRealNodes() (without, with result, err error) { return without, with, node.Possible() }

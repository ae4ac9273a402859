package main

import "github.com/crishim/crishim/internal/cli"

const windsDown = cli.WindsDown

var (
	usageError    = cli.UsageError
	printJSON     = cli.PrintJSON
	addOutputFlag = cli.AddOutputFlag
	addChoiceFlag = cli.AddChoiceFlag
)

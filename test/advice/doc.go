// Package advice proves that crishim's advice works. For each piece there is a pod that earns it on
// a real node. The test then does what the advice says, and the same pod must end better.
//
// The pods are in the tables of the tests. Running them takes the build tag e2e.
package advice

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/manifest"
	"github.com/crishim/crishim/internal/plan"
	"github.com/crishim/crishim/internal/render"
)

// PlanCommand is plan, for a program that is called so. The caller has the flag that sets namespace.
func PlanCommand(program string, namespace *string) *cobra.Command {
	var (
		options            plan.Options
		configPath, output string
	)
	command := &cobra.Command{
		Use:   "plan FILE...",
		Short: "Say how the pods in manifests would be stopped, and what is wrong with them",
		Long: `Say how the pods in manifests would be stopped, and what is wrong with them. It needs
no node and no cluster. It exits with 1 if something is wrong, and with 0 if there are only hints.

FILE is YAML or JSON, or a folder of such files. "-", or no FILE, is standard input.`,
		Example: strings.ReplaceAll(`  PROGRAM plan web.yaml --config config.yaml
  helm template ./chart | PROGRAM plan -
  kubectl get deployments -A -o yaml | PROGRAM plan - --inject istio-proxy`, "PROGRAM", program),
		RunE: func(command *cobra.Command, paths []string) (err error) {
			if len(paths) == 0 && term.IsTerminal(int(os.Stdin.Fd())) {
				return UsageError("name a manifest, or pipe one in")
			} else if len(paths) == 0 {
				paths = []string{"-"}
			}
			options.Namespace = *namespace
			for _, name := range append([]string{cmp.Or(*namespace, "default")}, options.Inject...) {
				if len(validation.IsDNS1123Label(name)) > 0 {
					return UsageError("%.64q is not the name of a namespace or a container", name)
				}
			}
			if options.Config, err = config.Load(configPath, daemon.RuleNames()); err != nil {
				return err
			}
			return printPlan(command, plan.Make(readManifests(command, paths), options), output)
		},
	}
	command.Flags().StringVar(&configPath, "config", "", "the nodes' configuration `file` (default: an empty one, which enforces)")
	command.Flags().StringSliceVar(&options.Inject, "inject", nil, "the `names` of containers that a webhook adds to every pod")
	AddOutputFlag(command, &output)
	return command
}

// readManifests turns whatever keeps it from reading a file into a fault of that file, and goes on.
func readManifests(command *cobra.Command, paths []string) (inputs []plan.Input) {
	add := func(name string, file manifest.File, err error) {
		if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
			err = pathErr.Err
		}
		if err != nil {
			file.Faults = append(file.Faults, manifest.Fault{Text: err.Error()})
		}
		inputs = append(inputs, plan.Input{Name: name, File: file})
	}
	for _, root := range paths {
		if root == "-" {
			file, err := manifest.Read(command.InOrStdin())
			add(nameOf(root), file, err)
			continue
		}
		names, err := manifestsIn(root)
		if err != nil {
			add(root, manifest.File{}, err)
		}
		for _, name := range names {
			file, err := readManifest(name)
			add(name, file, err)
		}
	}
	// That is what a pipe from a command that has failed looks like, and it must not pass.
	if !slices.ContainsFunc(inputs, func(in plan.Input) bool { return in.Objects+len(in.Faults) > 0 }) {
		add(nameOf(paths[0]), manifest.File{}, errors.New("there is no Kubernetes object in it"))
	}
	return inputs
}

func nameOf(path string) string {
	if path == "-" {
		return "<stdin>"
	}
	return path
}

// manifestsIn returns a file, or the YAML and JSON files below a folder that are not hidden.
func manifestsIn(root string) (names []string, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []string{root}, nil //nolint:nilerr // reading it tells
	}
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && entry != nil && strings.HasPrefix(entry.Name(), "."); {
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			names = append(names, filepath.Join(root, name))
		}
		return nil
	})
	return names, err
}

func readManifest(path string) (manifest.File, error) {
	in, err := os.Open(path)
	if err != nil {
		return manifest.File{}, err
	}
	defer in.Close()
	return manifest.Read(in)
}

func printPlan(command *cobra.Command, made api.Plan, output string) (err error) {
	if output == "json" {
		err = PrintJSON(command.OutOrStdout(), made)
	} else {
		p := display.NewPrinter(command.OutOrStdout())
		render.Plan(p, made)
		err = p.Err()
	}
	if wrong := slices.DeleteFunc(made.Problems, func(p api.Problem) bool { return p.Hint }); err == nil && len(wrong) > 0 {
		err = errors.New("the manifests have " + display.Count(len(wrong), "error"))
	}
	return err
}

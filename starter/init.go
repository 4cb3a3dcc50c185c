package starter

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"autonomic/examples"
)

const firstTemplate = "hello"

type workflowTemplate struct {
	Name        string `json:"name"        yaml:"-"`
	Description string `json:"description" yaml:"description"`
}

func initCommands() []*cobra.Command {
	var list bool
	cmd := &cobra.Command{
		Use:     "init [TEMPLATE [FILE]]",
		Short:   "Write a workflow to start from: by default " + firstTemplate,
		Example: "  autonomic init --list\n  autonomic init fix-and-push",
		Args:    cobra.MaximumNArgs(2),
		ValidArgsFunction: func(_ *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			found := completions{typed: typed}
			for _, template := range workflowTemplates() {
				found.add(template.Name, template.Description)
			}
			return found.list, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if list {
				return listTemplates(cmd)
			}
			name := strings.TrimSuffix(append(args, firstTemplate)[0], ".yaml")
			file := name + ".yaml"
			if len(args) > 1 {
				file = args[1]
			}
			if err := writeTemplate(name, file); err != nil {
				return err
			} else if wantsJSON(cmd) {
				return printJSON(cmd, map[string]string{"template": name, "file": file})
			}
			say(cmd, "Wrote %[1]s. See its plan with `autonomic check %[1]s`, and start it with `autonomic run %[1]s`.", file)
			if len(args) == 0 {
				say(cmd, "`autonomic init --list` shows the other templates.")
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&list, "list", "l", false, "show the templates")
	return []*cobra.Command{cmd}
}

func workflowTemplates() (templates []workflowTemplate) {
	files, _ := fs.Glob(examples.Files, "*.yaml")
	for _, file := range files {
		template := workflowTemplate{Name: strings.TrimSuffix(file, ".yaml")}
		text, _ := examples.Files.ReadFile(file)
		_ = yaml.Unmarshal(text, &template) // the tests check every template
		templates = append(templates, template)
	}
	return templates
}

func listTemplates(cmd *cobra.Command) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, workflowTemplates())
	}
	var rows [][]string
	for _, template := range workflowTemplates() {
		rows = append(rows, []string{template.Name, template.Description})
	}
	printColumns(cmd.OutOrStdout(), rows)
	return nil
}

func writeTemplate(name, path string) error {
	text, err := examples.Files.ReadFile(name + ".yaml")
	if err != nil {
		var names []string
		for _, template := range workflowTemplates() {
			names = append(names, template.Name)
		}
		return fmt.Errorf("there is no template %q; use one of %s", name, strings.Join(names, ", "))
	}
	children, _ := fs.Glob(examples.Files, name+"/*.yaml")
	folder := filepath.Dir(path)
	for _, child := range children {
		if _, err := os.Lstat(filepath.Join(folder, child)); err == nil {
			return fmt.Errorf("%s exists already; write the template into another folder", filepath.Join(folder, child))
		}
	}
	if err := writeNew(path, text); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; name another file, as in `autonomic init %s other.yaml`", path, name)
	} else if err != nil {
		return err
	}
	for _, child := range children {
		text, _ := examples.Files.ReadFile(child)
		if err := writeNew(filepath.Join(folder, child), text); err != nil {
			return err
		}
	}
	return nil
}

//nolint:gosec // these are source files of the user's, for their umask to restrict
func writeNew(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

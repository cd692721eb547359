// Bench measures vipd beside keepalived in the lab, prints each figure with its
// target, and exits with 1 if one is missed. Run it from the module's root.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"vipd/internal/lab"
)

// row is one experiment. Each registers itself from its own file.
type row struct {
	name  string
	about string
	order int
	// needs lists programs, each from the Debian package of the same name unless packageOf has it.
	needs []string
	// run reports its figures with b.report. An error counts as a miss.
	run func(b *bench) error
}

var rows []row

var packageOf = map[string]string{"bird": "bird2", "vtysh": "frr"}

func register(r row) { rows = append(rows, r) }

// bench is one run.
type bench struct {
	quick   bool
	row     string
	results []result
}

// pick returns the size of an experiment for a full run or for a smoke run.
func pick[V any](b *bench, full, quick V) V {
	if b.quick {
		return quick
	}
	return full
}

// sideBySide runs an experiment for each case at once, each in labs of its own, and
// reports their figures in the order of the cases. It is for those that mostly wait.
func sideBySide[V any](b *bench, cases []V, run func(lab.T, V) []result) error {
	found, failures := make([][]result, len(cases)), make([]error, len(cases))
	var all sync.WaitGroup
	for i, c := range cases {
		all.Go(func() { failures[i] = lab.Run(func(t lab.T) { found[i] = run(t, c) }) })
	}
	all.Wait()
	for _, r := range slices.Concat(found...) {
		b.report(r)
	}
	return errors.Join(failures...)
}

func (b *bench) report(r result) {
	r.Row = b.row
	b.results = append(b.results, r)
	fmt.Fprintf(os.Stderr, "  %s: %s  %s\n", r.Measure, r.Vipd, r.verdict())
}

func main() {
	names := flag.String("rows", "", "rows to run, separated by commas; `list` names them")
	quick := flag.Bool("quick", false, "a short smoke run, whose figures mean little")
	flag.Parse()
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.name, b.name)) })
	if *names == "list" {
		for _, r := range rows {
			fmt.Printf("%-10s %s\n", r.name, r.about)
		}
		return
	}
	if err := run(*names, *quick); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(names string, quick bool) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	if err := install(chosen); err != nil {
		return err
	}
	lab.Patience = 90 * time.Second
	lab.Isolate()
	if err := lab.Run(func(t lab.T) { lab.Binary(t) }); err != nil {
		return err
	}

	b, started := &bench{quick: quick}, time.Now()
	for _, r := range chosen {
		fmt.Fprintf(os.Stderr, "[%v] %s: %s\n", time.Since(started).Round(time.Second), r.name, r.about)
		b.row = r.name
		began := time.Now()
		if err := r.run(b); err != nil {
			fmt.Fprintln(os.Stderr, err)
			b.report(result{Measure: r.name, Vipd: "failed", Target: "runs to its end", Note: firstLine(err.Error())})
		}
		fmt.Fprintf(os.Stderr, "  took %v\n", time.Since(began).Round(time.Second))
	}

	rec := record{Started: started.UTC().Truncate(time.Second), Quick: quick, Machine: describeMachine(), Results: b.results}
	rec.print(os.Stdout)
	if err := rec.save(); err != nil {
		return err
	}
	if missed := rec.missed(); missed > 0 {
		return fmt.Errorf("%d of the targets missed", missed)
	}
	return nil
}

func choose(names string) ([]row, error) {
	if names == "" {
		return rows, nil
	}
	var chosen []row
	for _, name := range strings.FieldsFunc(names, func(r rune) bool { return r == ',' || r == ' ' }) {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("no row is named %q; ROWS=list names them", name)
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

// install gets the missing programs, while there is still a network.
func install(chosen []row) error {
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	var missing []string
	for _, r := range chosen {
		for _, program := range r.needs {
			name := cmp.Or(packageOf[program], program)
			if _, err := exec.LookPath(program); err != nil && !slices.Contains(missing, name) {
				missing = append(missing, name)
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if _, err := exec.LookPath("apt-get"); err != nil || os.Geteuid() != 0 {
		return errors.New("first install " + strings.Join(missing, " and ") + ", or on Debian use sudo")
	}
	for _, args := range [][]string{{"update"}, append([]string{"install", "-y", "--no-install-recommends"}, missing...)} {
		cmd := exec.Command("apt-get", args...)
		cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("apt-get %s: %w\n%s", strings.Join(args, " "), err, out)
		}
	}
	return nil
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

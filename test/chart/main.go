// Command chart draws the output of `make bench BENCH=Target` as an SVG.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"html"
	"io"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// row is a ratio, and the most that it is meant to be.
type row struct {
	name         string
	ratio, bound float64
}

var resultLine = regexp.MustCompile(`^BenchmarkTarget\w+/(\S+?)(?:-\d+)?\s+\d+\s+(.*)`)

func read(r io.Reader) (rows []row, machine []string, err error) {
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		if key, value, _ := strings.Cut(lines.Text(), ": "); key == "cpu" || key == "vmm" {
			machine = append(machine, strings.TrimSpace(value))
		}
		found := resultLine.FindStringSubmatch(lines.Text())
		if found == nil {
			continue
		}
		values := map[string]float64{}
		for fields := strings.Fields(found[2]); len(fields) > 1; fields = fields[2:] {
			values[fields[1]], _ = strconv.ParseFloat(fields[0], 64)
		}
		if values["ratio"] <= 0 || values["bound"] <= 0 {
			return nil, nil, fmt.Errorf("%s has no ratio or no bound", found[1])
		}
		rows = append(rows, row{strings.ReplaceAll(found[1], "_", " "), values["ratio"], values["bound"]})
	}
	if err = lines.Err(); err == nil && len(rows) == 0 {
		err = errors.New("the input has no results: pipe in `make bench BENCH=Target`")
	}
	return rows, machine, err
}

// Lengths in pixels. A bar starts at its target, and grows by doubling for each factor of two.
const (
	width, top, pitch = 820, 56, 24
	labels, target    = 250, 450
	doubling, longest = 60, 190
)

func draw(rows []row, machine []string) string {
	var svg strings.Builder
	bottom := top + pitch*len(rows)
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, bottom+40)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	text := func(x, y int, anchor, words string) {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(words))
	}
	text(width/2, 20, "middle", "Each ratio against its target. Left is better. "+strings.Join(machine, "; "))
	for i, label := range []string{"⅛", "¼", "½", "target", "2×", "4×", "8×"} {
		x := target + (i-3)*doubling
		fmt.Fprintf(&svg, `<path d="M%d %dV%d" stroke="#ccc"/>`+"\n", x, top-12, bottom)
		text(x, bottom+20, "middle", label)
	}
	for i, r := range rows {
		y, colour, verdict := top+pitch*i, "#2b7bba", ""
		if r.ratio > r.bound {
			colour, verdict = "#d95f02", ", missed"
		}
		length := int(max(-longest, min(longest, math.Log2(r.ratio/r.bound)*doubling)))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="16" fill="%s"/>`+"\n", target+min(length, 0), y-4, max(length, -length, 1), colour)
		text(labels, y+9, "end", r.name)
		text(target+longest+10, y+9, "start", fmt.Sprintf("%.3g of %.3g%s", r.ratio, r.bound, verdict))
	}
	return svg.String() + "</svg>\n"
}

func main() {
	rows, machine, err := read(os.Stdin)
	if err != nil {
		fmt.Fprintln(os.Stderr, "chart:", err)
		os.Exit(1)
	}
	fmt.Print(draw(rows, machine))
}

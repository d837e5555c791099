package main

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachResultBecomesABar(t *testing.T) {
	rows, machine, err := read(strings.NewReader(`vmm: qemu 7.2 tcg
cpu: A <fast> one
BenchmarkTargetStep/a_step-2   	1	 3.000 bound	 12.5 p50	 1.500 ratio
BenchmarkTargetPause/1_GiB   	1	 1.000 bound	 2.000 ratio
BenchmarkFork-2	1	1.1 ratio-ms
`))
	require.NoError(t, err)
	require.Equal(t, []row{{"a step", 1.5, 3}, {"1 GiB", 2, 1}}, rows)
	type bar struct {
		X     string `xml:"x,attr"`
		Width string `xml:"width,attr"`
	}
	var svg struct {
		Bars  []bar    `xml:"rect"`
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(draw(rows, machine)), &svg))
	require.Equal(t, []bar{{"390", "60"}, {"450", "60"}}, svg.Bars[1:])
	require.Contains(t, svg.Texts[0], "qemu 7.2 tcg; A <fast> one")
	require.Subset(t, svg.Texts, []string{"1.5 of 3", "2 of 1, missed"})

	_, _, err = read(strings.NewReader("FAIL\n"))
	require.ErrorContains(t, err, "no results")
}

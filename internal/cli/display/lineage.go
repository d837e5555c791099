package display

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// node is a checkpoint in a lineage. The root and the present have none.
type node struct {
	checkpoint *schemas.Checkpoint
	parent     *node
	children   []*node
	weight     int
}

// Lineage draws checkpoints, given oldest first, as a tree that ends in the
// present. One child of each goes straight down, and only the others are
// indented: the one that leads to the present, or else the one with the most
// descendants. So n checkpoints are never more than 1+log2(n) levels deep.
func Lineage(w io.Writer, list schemas.CheckpointList) error {
	rows := [][]string{{"CHECKPOINT", "TAKEN", "SIZE", "NOTES", "COMMENT"}}
	var draw func(n *node, first, rest string)
	draw = func(n *node, first, rest string) {
		if c := n.checkpoint; c != nil {
			size := c.Size.String()
			if c.Damage != "" {
				size = ""
			}
			rows = append(rows, []string{first + "o " + c.Name, stamp(c.TakenAt), size, notes(c), c.Comment})
		}
		if len(n.children) == 0 {
			return
		}
		trunk := slices.MaxFunc(n.children, func(a, b *node) int { return cmp.Compare(a.weight, b.weight) })
		for _, child := range n.children {
			if child != trunk {
				draw(child, rest+"├─", rest+"│ ")
			}
		}
		draw(trunk, rest, rest)
	}
	draw(tree(list.Checkpoints), "", "")
	err := Table(w, append(rows, []string{"@ (now)"}))
	for _, c := range list.Checkpoints {
		if err == nil && c.Damage != "" {
			err = Line(w, "%s is damaged: %s", c.Name, c.Damage)
		} else if err == nil && c.Verified != nil && !c.Verified.OK {
			err = Line(w, "%s failed its verify: %s", c.Name, c.Verified.Problem)
		}
	}
	return err
}

// tree links the checkpoints under a root. The present outweighs them all.
func tree(list []schemas.Checkpoint) *node {
	root := &node{}
	named, head := map[string]*node{}, root
	var nodes []*node
	add := func(c *schemas.Checkpoint, parent *node, weight int) *node {
		n := &node{checkpoint: c, parent: parent, weight: weight}
		parent.children, nodes = append(parent.children, n), append(nodes, n)
		return n
	}
	for _, c := range list {
		if named[c.Name] = add(&c, cmp.Or(named[c.Parent], root), 1); c.Head {
			head = named[c.Name]
		}
	}
	add(nil, head, len(list)+1)
	for _, n := range slices.Backward(nodes) {
		n.parent.weight += n.weight
	}
	return root
}

func notes(c *schemas.Checkpoint) string {
	var all []string
	if !c.Memory {
		all = append(all, "disks-only")
	}
	switch {
	case c.Damage != "":
		all = append(all, "damaged")
	case c.Verified == nil:
	case c.Verified.OK:
		all = append(all, "verified")
	default:
		all = append(all, "failed-verify")
	}
	return strings.Join(all, ",")
}

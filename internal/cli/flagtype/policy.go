package flagtype

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/sandstate/sandstate/schemas"
)

// Idle is a flag that takes what [schemas.ParseIdle] does.
func Idle(into *schemas.Idle) pflag.Value {
	return value[schemas.Idle]{into, "DURATION", schemas.ParseIdle}
}

// Standby is a flag that takes what [schemas.ParseStandby] does.
func Standby(into *schemas.Standby) pflag.Value {
	return value[schemas.Standby]{into, "DURATION", schemas.ParseStandby}
}

// Egress is a flag whose repeats add to a list. It refuses an empty one, since an
// unset shell variable must not open the network.
func Egress(into *schemas.Egress) pflag.Value {
	return value[schemas.Egress]{into, "none|open|LIST", func(text string) (schemas.Egress, error) {
		if text == "" {
			return "", errors.New("it is empty: write none to allow nothing")
		} else if *into != "" {
			text = string(*into) + "," + text
		}
		return schemas.Egress(text), nil
	}}
}

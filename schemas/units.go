package schemas

import (
	"encoding/json"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes. JSON gives it as a number, and accepts any
// string that [ParseSize] does.
type Size int64

// Duration is a span of time. JSON gives it as a string, and accepts a number
// of seconds or any string that [ParseDuration] does.
type Duration time.Duration

const numberPattern = `(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})`

var (
	sizePattern     = regexp.MustCompile(`^` + numberPattern + `\s*(?:([kmgtp])i?)?(?:b|bytes?)?$`)
	durationPattern = regexp.MustCompile(`^` + numberPattern + `\s*([a-zµμ]*)\s*`)
	durationUnits   = map[time.Duration][]string{
		time.Nanosecond:    {"ns"},
		time.Microsecond:   {"us", "µs", "μs"},
		time.Millisecond:   {"ms"},
		time.Second:        {"s", "sec", "secs", "second", "seconds"},
		time.Minute:        {"m", "min", "mins", "minute", "minutes"},
		time.Hour:          {"h", "hr", "hrs", "hour", "hours"},
		24 * time.Hour:     {"d", "day", "days"},
		7 * 24 * time.Hour: {"w", "week", "weeks"},
	}
)

// tidy lowers text and turns every kind of space into a plain one.
func tidy(text string) string {
	return strings.ToLower(strings.Join(strings.Fields(text), " "))
}

// scale multiplies a decimal number by unit exactly, rounding down.
func scale(number string, unit int64) (int64, bool) {
	r, ok := new(big.Rat).SetString(number)
	if !ok {
		return 0, false
	}
	r.Mul(r, big.NewRat(unit, 1))
	n := new(big.Int).Quo(r.Num(), r.Denom())
	return n.Int64(), n.IsInt64()
}

// ParseSize reads sizes such as 512m, 2G, 2GB, 1.5 GiB and 4096. Case does
// not matter and every unit is a power of 1024, as with Docker and QEMU.
func ParseSize(text string) (Size, error) {
	m := sizePattern.FindStringSubmatch(tidy(text))
	if m == nil {
		return 0, Errorf(CodeInvalid, "%.40q is not a size: write it like 512m, 2G or 1.5GiB", text)
	}
	unit := int64(1)
	if m[2] != "" {
		unit <<= 10 * (1 + strings.Index("kmgtp", m[2]))
	}
	n, ok := scale(m[1], unit)
	if !ok {
		return 0, Errorf(CodeInvalid, "the size %.40q is out of range", text)
	}
	return Size(n), nil
}

// String gives the size in its largest unit, to one decimal.
func (s Size) String() string {
	value, unit := float64(s), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB", "PiB"} {
		if math.Abs(value) < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + unit
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Size) UnmarshalJSON(data []byte) error { return unmarshalUnit(data, s, ParseSize) }

// ParseDuration reads durations such as 90s, 1h30m, 7d and "2 hours". A bare
// number is in seconds.
func ParseDuration(text string) (Duration, error) {
	var total int64
	for rest, first := tidy(text), true; first || rest != ""; first = false {
		m := durationPattern.FindStringSubmatch(rest)
		var unit time.Duration
		if m != nil {
			unit = durationUnit(m[2], first && m[0] == rest)
		}
		if unit == 0 {
			return 0, Errorf(CodeInvalid, "%.40q is not a duration: write it like 90s, 1h30m or 7d", text)
		}
		n, ok := scale(m[1], int64(unit))
		if !ok || n > math.MaxInt64-total {
			return 0, Errorf(CodeInvalid, "the duration %.40q is out of range", text)
		}
		total, rest = total+n, rest[len(m[0]):]
	}
	return Duration(total), nil
}

func durationUnit(name string, alone bool) time.Duration {
	if name == "" && alone {
		return time.Second
	}
	for unit, names := range durationUnits {
		for _, n := range names {
			if n == name {
				return unit
			}
		}
	}
	return 0
}

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalJSON implements [json.Marshaler].
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Duration) UnmarshalJSON(data []byte) error { return unmarshalUnit(data, d, ParseDuration) }

func unmarshalUnit[T any](data []byte, into *T, parse func(string) (T, error)) (err error) {
	text := string(data)
	if text == "null" {
		return nil
	}
	if strings.HasPrefix(text, `"`) {
		if err := json.Unmarshal(data, &text); err != nil {
			return err
		}
	} else if f, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, "eE") {
		text = strconv.FormatFloat(f, 'f', 15, 64)
	}
	*into, err = parse(text)
	return err
}

// Command hang stands in for an e2fsck that never gets anywhere.
package main

import "time"

func main() { time.Sleep(time.Hour) }

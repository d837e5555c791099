// Package grants says what NATS must allow a tenant, and no more.
//
// NATS does not check the subject on which a request asks to be answered. Hosts do,
// but JetStream does not, so no user of sandstate's own account may have any of its API:
// an answer could be sent into another namespace's log, or be taken for a command there.
// A subscriber needs that API, and so gets it in an account of its own.
package grants

import (
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// Subjects is one direction of a user's permissions.
type Subjects struct {
	Allow []string `json:"allow"`
	Deny  []string `json:"deny,omitempty"`
}

// Permissions is a user's, in the form of the server's configuration.
type Permissions struct {
	Publish   Subjects `json:"publish"`
	Subscribe Subjects `json:"subscribe"`
}

// User may send a namespace's commands, and hear its events while it listens.
func User(namespace string) Permissions {
	commands := "sandstate.cmd." + namespace + "."
	return Permissions{
		Publish: Subjects{
			Allow: []string{commands + ">", schemas.PingSubject(namespace)},
			Deny:  []string{commands + schemas.KindStorage + ".>"}, // a collection reports on every namespace
		},
		Subscribe: Subjects{Allow: []string{schemas.InboxPrefix(namespace) + ".>", FeedFilter(namespace), "sandstate.notice." + namespace + ".>"}},
	}
}

// FeedFilter matches all of a namespace's events.
func FeedFilter(namespace string) string { return "sandstate.evt." + namespace + ".>" }

// Subscriber may read one consumer of the feed, which an operator has made. To make
// one is to choose its filter, and where it pushes to.
func Subscriber(namespace, consumer string) Permissions {
	api := consumerAPI(consumer)
	return Permissions{
		Publish:   Subjects{Allow: append(api, imported(api[0]), imported(api[1]))},
		Subscribe: Subjects{Allow: []string{schemas.InboxPrefix(namespace) + ".>"}},
	}
}

// APIPrefix is where JetStream's API appears in a subscriber's account, whose own has the usual place.
const APIPrefix = "SANDSTATE.API"

func imported(subject string) string { return strings.Replace(subject, "$JS.API", APIPrefix, 1) }

func consumerAPI(consumer string) []string {
	of := schemas.FeedStream + "." + consumer
	return []string{"$JS.API.CONSUMER.INFO." + of, "$JS.API.CONSUMER.MSG.NEXT." + of, "$JS.ACK." + of + ".>"}
}

// Export is an entry among the exports of sandstate's account.
type Export struct {
	Service      string   `json:"service"`
	ResponseType string   `json:"response_type"`
	Accounts     []string `json:"accounts"`
}

// Exports lets a subscriber's account reach its consumer.
func Exports(consumer, subscribersAccount string) (exports []Export) {
	for i, subject := range consumerAPI(consumer) {
		exports = append(exports, Export{subject, []string{"singleton", "stream", "singleton"}[i], []string{subscribersAccount}})
	}
	return exports
}

// Import is an entry among the imports of a subscriber's account.
type Import struct {
	Service struct {
		Account string `json:"account"`
		Subject string `json:"subject"`
	} `json:"service"`
	To string `json:"to"`
}

// Imports is the other side of [Exports].
func Imports(consumer, sandstatesAccount string) (imports []Import) {
	for _, subject := range consumerAPI(consumer) {
		i := Import{To: imported(subject)}
		i.Service.Account, i.Service.Subject = sandstatesAccount, subject
		imports = append(imports, i)
	}
	return imports
}

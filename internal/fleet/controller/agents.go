package controller

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/crishim/crishim/internal/fleet"
)

const (
	// reviewLasts is how long a token is not reviewed again. It is refused as soon as its pod is gone, all the same.
	reviewLasts    = 10 * time.Minute
	maxReviews     = 16384
	reviewsASecond = 100
)

var errNoAgent = errors.New("this is not the token of an agent's pod")

// review is the pod that a token is bound to.
type review struct {
	pod, uid string
	at       time.Time
}

// agents tells which node a token is from. It is safe for concurrent use.
type agents struct {
	Options
	client  fleet.Client
	pods    client.Reader
	reviews *lru.Cache[[sha256.Size]byte, review]
	// limiter keeps a stream of bad tokens from reaching the API server.
	limiter *rate.Limiter
}

func newAgents(options Options, api fleet.Client, pods client.Reader) *agents {
	reviews, _ := lru.New[[sha256.Size]byte, review](maxReviews) // it fails only for a size below 1
	return &agents{options, api, pods, reviews, rate.NewLimiter(reviewsASecond, reviewsASecond)}
}

// nodeOf goes by the token's pod, since only newer API servers name the node in the token.
func (a *agents) nodeOf(ctx context.Context, token string) (string, error) {
	digest := sha256.Sum256([]byte(token))
	r, _ := a.reviews.Get(digest)
	if time.Since(r.at) >= reviewLasts {
		var err error
		if r, err = a.review(ctx, token); err != nil {
			return "", err
		}
		a.reviews.Add(digest, r)
	}
	var pod corev1.Pod
	if err := a.pods.Get(ctx, client.ObjectKey{Namespace: a.Namespace, Name: r.pod}, &pod); client.IgnoreNotFound(err) != nil {
		return "", err
	}
	if string(pod.UID) != r.uid || pod.Spec.NodeName == "" {
		return "", errNoAgent
	}
	return pod.Spec.NodeName, nil
}

func (a *agents) review(ctx context.Context, token string) (review, error) {
	if token == "" {
		return review{}, errNoAgent
	}
	if !a.limiter.Allow() {
		return review{}, errors.New("too many tokens wait for a review")
	}
	object := authenticationv1.TokenReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenReview"},
		Spec:     authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{fleet.Audience}},
	}
	if err := fleet.Send(ctx, a.client.At(http.MethodPost, object.APIVersion, "", "tokenreviews"), object, &object); err != nil {
		return review{}, fmt.Errorf("review the token: %w", err)
	}
	status := object.Status
	extra := func(key string) string {
		return strings.Join(status.User.Extra["authentication.kubernetes.io/"+key], "")
	}
	r := review{extra("pod-name"), extra("pod-uid"), time.Now()}
	if !status.Authenticated || !slices.Contains(status.Audiences, fleet.Audience) || r.pod == "" || r.uid == "" ||
		status.User.Username != "system:serviceaccount:"+a.Namespace+":"+a.Release+"-agent" {
		return review{}, errNoAgent
	}
	return r, nil
}

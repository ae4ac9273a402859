{{/*
These judge a configuration as internal/config does, and TestChartJudgesAsTheNodeDoes holds the
two together. Each crishim.config.KIND prints a line for each problem. It takes a dict of
  path   where the value is, for the message
  value  what to judge
  state  what a namespace's entry inherits: the drain's max and floor, and the reserves' names
*/}}

{{/* crishim.config.problems takes the file's text. */}}
{{- define "crishim.config.problems" -}}
{{- $text := regexReplaceAll "[\ufeff\u200b]" . "" }}
{{- range $plain, $typeset := dict " " "[\u00a0\u202f\u3000]" `"` "[\u201c\u201d]" "'" "[\u2018\u2019]" "-" "[\u2010\u2011\u2013]" }}
  {{- $text = regexReplaceAll $typeset $text $plain }}
{{- end }}
{{- $state := dict "max" 0 "floor" 0 "reserves" dict }}
{{- $keys := merge (dict "grace" "grace" "sidecars" "sidecars" "journal" "journal" "namespaces" "later") (include "crishim.entryKeys" . | fromJson) }}
{{- include "crishim.config.section" (dict "path" "config" "value" (fromYaml $text) "state" $state "keys" $keys) }}
{{- with $state.later }}{{ include "crishim.config.namespaces" (dict "path" .path "value" .value "state" (omit $state "later")) }}{{ end }}
{{- if gt (len .) 262144 }}
  config: it is larger than 256 KiB, which is the limit
{{- end }}
{{- end -}}

{{/* The keys that the node and a namespace's entry both have, each with its kind. */}}
{{- define "crishim.entryKeys" -}}
{"mode": "mode", "rules": "rules", "reserves": "reserves", "drain": "drain", "deliverSigterm": "switch", "keepLogs": "switch", "allowPublishing": "switch"}
{{- end -}}

{{- define "crishim.ruleNames" -}}
admission before-kill cancel-pull clamp-grace deliver-sigterm drain earliest-deadline exit-status force-delete huge-grace hung-poststart
hung-prestop late-kubelet native-order overtime poststart-guard remove-once sandbox-guard shortened-grace silent-hooks stale-status
stop-on-completion stop-order stranded-sidecars
{{- end -}}

{{/* crishim.fold makes stop-order, stop_order and stopOrder one key. */}}
{{- define "crishim.fold" }}{{ regexReplaceAll "[-_ ]" (lower .) "" }}{{ end -}}

{{- define "crishim.word" }}{{ include "crishim.text" . | trim | lower }}{{ end -}}

{{/* crishim.nanoseconds reads .value as a duration, and is empty if it is none. */}}
{{- define "crishim.nanoseconds" -}}
{{- $word := include "crishim.word" . -}}
{{- $text := regexReplaceAll "minutes?|mins?" $word "m" -}}
{{- $text = regexReplaceAll "hours?|hrs?" $text "h" -}}
{{- $text = regexReplaceAll "seconds?|secs?" $text "s" | replace " " "" -}}
{{- if or (ne (float64 $text) 0.0) (regexMatch `^[-+]?(0+\.?0*|\.0+)(e[-+]?[0-9]+)?$` $text) -}}
  {{- $text = printf "%.20fs" (float64 $text) -}}
{{- end -}}
{{- if and (regexMatch `^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([nuµμm]?s|m|h))+$` $text) (not (regexMatch `\d +\d` $word)) -}}
  {{- /* dateModify parses a duration, and adds nothing for one that overflows. The extra 1ns tells that from 0s. */ -}}
  {{- $start := toDate "2006" "2000" -}}
  {{- $n := sub ((dateModify (print (trimPrefix "-" $text) "1ns") $start).Sub $start).Nanoseconds 1 -}}
  {{- if and (ge $n 0) (le $n (ternary 0 9223285636000000000 (hasPrefix "-" $text))) }}{{ $n }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* crishim.config.pairs judges the form of a mapping. With .keys, their spelling is free. */}}
{{- define "crishim.config.pairs" -}}
{{- if kindIs "map" .value }}
  {{- $seen := dict }}
  {{- range $key, $_ := .value }}
    {{- $folded := ternary (include "crishim.fold" $key) (lower $key) (hasKey $ "keys") }}
    {{- if hasKey $seen $folded }}
  {{ $.path }}: {{ quote $key }} and {{ get $seen $folded | quote }} are the same key; keep one of them
    {{- end }}
    {{- $_ := set $seen $folded $key }}
  {{- end }}
{{- else }}
  {{ .path }}: expected "key: value" pairs, not {{ toJson .value }}
{{- end }}
{{- end -}}

{{/* A section has only the given .keys. With .main, a single value stands for that key's. */}}
{{- define "crishim.config.section" -}}
{{- if and .main (not (kindIs "map" .value)) }}
  {{- include (print "crishim.config." (get .keys .main)) . }}
{{- else }}
  {{- include "crishim.config.pairs" . }}
  {{- $kinds := dict }}
  {{- range $name, $kind := .keys }}{{ $_ := set $kinds (include "crishim.fold" $name) $kind }}{{ end }}
  {{- range $key, $value := ternary .value dict (kindIs "map" .value) }}
    {{- $kind := get $kinds (include "crishim.fold" $key) }}
    {{- if not $kind }}
  {{ $.path }}.{{ $key }}: unknown key; use one of {{ keys $.keys | sortAlpha | join ", " }}
    {{- else if not (kindIs "invalid" $value) }}
      {{- include (print "crishim.config." $kind) (dict "path" (print $.path "." $key) "value" $value "state" $.state) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* crishim.config.named judges a mapping whose keys name a .what each, and whose values are of one .kind. */}}
{{- define "crishim.config.named" -}}
{{- include "crishim.config.pairs" . }}
{{- range $key, $value := ternary .value dict (kindIs "map" .value) }}
  {{- $isPattern := and $.patterns (contains "*" $key) (regexMatch `^[-a-z0-9*]{1,63}$` (lower $key)) }}
  {{- if not (or $isPattern (regexMatch `^[a-z0-9]([-a-z0-9]*[a-z0-9])?$` (lower $key))) }}
  {{ $.path }}: {{ quote $key }} is not {{ $.what }}
  {{- end }}
  {{- include (print "crishim.config." $.kind) (dict "path" (print $.path "." $key) "value" $value "state" $.state) }}
{{- end }}
{{- end -}}

{{- define "crishim.config.mode" -}}
{{- if not (has (include "crishim.word" .) (list "enforce" "observe")) }}
  {{ .path }}: {{ toJson .value }} is not a mode; use enforce or observe
{{- end }}
{{- end -}}

{{- define "crishim.config.switch" -}}
{{- if not (has (include "crishim.word" .) (list "true" "on" "yes" "false" "off" "no")) }}
  {{ .path }}: {{ toJson .value }} is neither true nor false
{{- end }}
{{- end -}}

{{- define "crishim.config.duration" -}}
{{- if not (include "crishim.nanoseconds" .) }}
  {{ .path }}: {{ toJson .value }} is not a duration; write it as 30s, 1.5m or 1h30m
{{- end }}
{{- end -}}

{{- define "crishim.config.rules" -}}
{{- $keys := dict }}
{{- range regexSplit `\s+` (include "crishim.ruleNames" .) -1 }}{{ $_ := set $keys . "rule" }}{{ end }}
{{- include "crishim.config.section" (set . "keys" $keys) }}
{{- end -}}

{{- define "crishim.config.rule" -}}
{{- include "crishim.config.section" (dict "path" .path "value" .value "main" "mode" "keys" (dict "mode" "ruleMode")) }}
{{- end -}}

{{- define "crishim.config.ruleMode" -}}
{{- if not (has (include "crishim.word" .) (list "enforce" "observe" "off" "false" "no")) }}
  {{ .path }}: {{ toJson .value }} is not a mode; use enforce, observe or off
{{- end }}
{{- end -}}

{{- define "crishim.config.grace" -}}
{{- include "crishim.config.section" (set . "keys" (dict "max" "ceiling" "namespaces" "ceilings")) }}
{{- end -}}

{{- define "crishim.config.ceilings" -}}
{{- include "crishim.config.named" (dict "path" .path "value" .value "what" "a namespace; name each one in full" "kind" "namespaceCeiling") }}
{{- end -}}

{{- define "crishim.config.namespaceCeiling" -}}
{{- include "crishim.config.section" (dict "path" .path "value" .value "main" "max" "keys" (dict "max" "ceiling")) }}
{{- end -}}

{{- define "crishim.config.ceiling" -}}
{{- if not (has (include "crishim.word" .) (list "none" "false" "off" "no")) }}
  {{- with include "crishim.config.duration" . }}
    {{- . }}, or "none" for no ceiling
  {{- else }}
    {{- if lt (include "crishim.nanoseconds" . | atoi) 1000000000 }}
  {{ .path }}: a ceiling of {{ toJson .value }} would kill with no time to drain; use at least 1s, or "none" for no ceiling
    {{- end }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "crishim.config.drain" -}}
{{- $keys := dict "enabled" "switch" "max" "drainMax" "floor" "drainFloor" }}
{{- include "crishim.config.section" (dict "path" .path "value" .value "state" .state "main" "enabled" "keys" $keys) }}
{{- if and .state.max (gt .state.floor .state.max) }}
  {{ .path }}: its floor is above its max
{{- end }}
{{- end -}}

{{- define "crishim.config.drainMax" -}}
{{- include "crishim.config.duration" . }}
{{- $n := include "crishim.nanoseconds" . }}
{{- if eq $n "0" }}
  {{ .path }}: {{ toJson .value }} leaves no time to wait; leave it out for half the grace, or write "enabled: false"
{{- end }}
{{- $_ := set .state "max" (atoi $n) }}
{{- end -}}

{{- define "crishim.config.drainFloor" -}}
{{- include "crishim.config.duration" . }}
{{- $_ := set .state "floor" (include "crishim.nanoseconds" . | atoi) }}
{{- end -}}

{{- define "crishim.config.reserves" -}}
{{- include "crishim.config.named" (dict "path" .path "value" .value "what" "a container name; name each one in full" "kind" "duration") }}
{{- range $name, $_ := ternary .value dict (kindIs "map" .value) }}{{ $_ := set $.state.reserves (lower $name) true }}{{ end }}
{{- if gt (len .state.reserves) 256 }}
  {{ .path }}: more than 256 containers have a reserve
{{- end }}
{{- end -}}

{{- define "crishim.config.journal" -}}
{{- include "crishim.config.section" (set . "keys" (dict "maxSize" "size")) }}
{{- end -}}

{{- define "crishim.config.size" -}}
{{- $word := include "crishim.word" . }}
{{- if not (regexMatch `^\d{1,6} ?[mg]i?b?$` $word) }}
  {{ .path }}: {{ toJson .value }} is not a size; write it as 50MiB or 1GiB
{{- else if lt (regexFind `\d+` $word | atoi) (ternary 1 5 (contains "g" $word)) }}
  {{ .path }}: {{ toJson .value }} is too small; use at least 5MiB
{{- end }}
{{- end -}}

{{/* Sidecars are a switch, or names: in one text, or in a list whose items may be lists. */}}
{{- define "crishim.config.sidecars" -}}
{{- $texts := list }}
{{- range $stage := ternary .value (list .value) (kindIs "slice" .value) }}
  {{- range $item := ternary $stage (list $stage) (kindIs "slice" $stage) }}
    {{- $texts = append $texts (include "crishim.word" (dict "value" $item)) }}
  {{- end }}
{{- end }}
{{- $seen := dict }}
{{- range $name := regexSplit "[,+]" (join "," $texts) -1 }}
  {{- with trim $name }}
    {{- if not (regexMatch `^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$` .) }}
  {{ $.path }}: {{ quote . }} is not a container name; put "," between stages and "+" within one
    {{- else if hasKey $seen . }}
  {{ $.path }}: {{ quote . }} is named twice
    {{- end }}
    {{- $_ := set $seen . true }}
  {{- end }}
{{- end }}
{{- if gt (len $seen) 256 }}
  {{ .path }}: more than 256 containers are named
{{- end }}
{{- end -}}

{{/* The entries are judged last, since each starts from the node's values. */}}
{{- define "crishim.config.later" }}{{ $_ := set .state "later" (pick . "path" "value") }}{{ end -}}

{{- define "crishim.config.namespaces" -}}
{{- include "crishim.config.named" (dict "path" .path "value" .value "state" .state "kind" "entry" "patterns" true "what" `a namespace or a pattern such as "team-*"`) }}
{{- if and (kindIs "map" .value) (gt (len .value) 1000) }}
  {{ .path }}: there are more than 1000 namespaces; use patterns
{{- end }}
{{- end -}}

{{- define "crishim.config.entry" -}}
{{- if kindIs "invalid" .value }}
  {{ .path }}: it sets nothing; give it keys, or write {} for the node's values
{{- else }}
  {{- include "crishim.config.section" (dict "path" .path "value" .value "state" (deepCopy .state) "main" "mode" "keys" (include "crishim.entryKeys" . | fromJson)) }}
{{- end }}
{{- end -}}

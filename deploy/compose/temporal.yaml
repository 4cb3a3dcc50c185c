# enable-template
# The Temporal server of docker-compose.yml. Every port demands one of the generated certificates,
# because the host's other users can reach a container's address.
{{- $own := print (env "CREDENTIALS") "/temporal" }}
{{- $port := env "TEMPORAL_PORT" | default "7233" | int }}
log:
  stdout: true
  level: error

persistence:
  numHistoryShards: 4
  defaultStore: temporal
  visibilityStore: visibility
  datastores:
    {{- range list "temporal" "visibility" }}
    {{ . }}:
      sql:
        pluginName: postgres12
        databaseName: {{ . }}
        connectAddr: {{ env "SQL_HOST" | default "temporal-db" }}:{{ env "SQL_PORT" | default "5432" }}
        connectProtocol: tcp
        user: temporal
        password: {{ env "SQL_PASSWORD" | quote }}
        maxConns: 8
        maxIdleConns: 8
    {{- end }}

global:
  membership:
    broadcastAddress: 127.0.0.1
  tls:
    internode: &mutual
      server:
        requireClientAuth: true
        certFile: {{ $own }}/own.pem
        keyFile: {{ $own }}/own.key
        clientCaFiles: [{{ $own }}/ca.pem]
      client:
        serverName: temporal
        rootCaFiles: [{{ $own }}/ca.pem]
    frontend: *mutual

services:
  {{- range $i, $name := list "frontend" "history" "matching" "worker" }}
  {{ $name }}:
    rpc:
      grpcPort: {{ add $port $i }}
      membershipPort: {{ add $port $i 4 }}
      bindOnIP: {{ if eq $name "frontend" }}{{ env "BIND_ON_IP" | default "127.0.0.1" }}{{ else }}127.0.0.1{{ end }}
  {{- end }}

clusterMetadata:
  failoverVersionIncrement: 10
  masterClusterName: active
  currentClusterName: active
  clusterInformation:
    active:
      enabled: true
      initialFailoverVersion: 1
      rpcAddress: 127.0.0.1:{{ $port }}

dynamicConfigClient:
  filepath: {{ env "DEPLOY" }}/temporal-tuning.yaml
  pollInterval: 60s

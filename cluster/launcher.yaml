# GPU workers on AWS that scale from zero. Set the image and the region, write a token to
# ~/.ray/auth_token with `ray get-auth-token --generate`, then:
#   ray up cluster/launcher.yaml
#   ray dashboard cluster/launcher.yaml
# The nodes' instance profile must allow the buckets that hold the data and the study.
cluster_name: cxr
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.org/cxr-orchestrator:0.1.0
  container_name: cxr
  run_options: [--env RAY_AUTH_MODE=token, --ulimit nofile=65536:65536]

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the head runs the driver, and no trials
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      BlockDeviceMappings: *disk

# The image holds everything already.
head_setup_commands: []
setup_commands: []

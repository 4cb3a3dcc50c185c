# Lets Autonomic create user namespaces where AppArmor restricts them, as on Ubuntu 24.04. It confines
# nothing. Steps cannot use the permission, since their filter forbids new namespaces.
#
#   sudo cp deploy/apparmor.profile /etc/apparmor.d/autonomic
#   sudo apparmor_parser -r /etc/apparmor.d/autonomic
#
# For a program in another folder, `autonomic doctor` prints a profile with its path.
abi <abi/4.0>,

profile autonomic /usr/{,local/}bin/autonomic flags=(unconfined) {
  userns,
}

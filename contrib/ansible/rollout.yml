# Installs a bundle from `jdeploy bundle` on every host. The boards need neither Python nor SFTP.
#
#   ansible-playbook -i inventory rollout.yml -e bundle=model.tar
#
# One board goes first, then a quarter of the fleet at a time. The rollout stops after a batch in
# which more than `tolerated` percent failed. A board that fails keeps its live release.
- name: Roll a bundle out
  hosts: "{{ boards | default('all') }}"
  gather_facts: false
  serial: "{{ batches | default([1, '25%']) }}"
  max_fail_percentage: "{{ tolerated | default(0) }}"
  vars:
    ansible_ssh_transfer_method: piped
    ansible_ssh_use_tty: false
  tasks:
    # Ansible does not quote the name when it copies a file through a pipe.
    - name: Check the bundle's name
      ansible.builtin.assert:
        that: bundle | basename is match('[A-Za-z0-9._+-]+$')
        fail_msg: Rename the bundle, using only letters, digits and . _ + -
        quiet: true

    # `script` copies any file to a temporary folder, hands it to `executable`, and tidies up.
    # On an enrolled board the installed runner checks the signature, before anything of the bundle runs.
    - name: Prepare, check and switch
      ansible.builtin.script:
        cmd: "{{ [lookup('env', 'PWD'), bundle] | path_join | quote }}"
        executable: >-
          sh -c 'store=${JRUN_HOME:-$HOME/.local/share/jrun}; jrun=$store/bin/jrun;
          if [ ! -e "$store/pull/enrolment.toml" ]; then jrun=${1%/*}/jrun; tar xmf "$1" -C "${1%/*}" jrun; fi
          && "$jrun" install --json "$1"
          {{ '--replace' if replace | default(false) | bool else '' }}' sh
      register: install
      changed_when: '''"unchanged":false'' in install.stdout'

    - name: Say what is live
      vars:
        live: "{{ install.stdout | regex_search('\\{\"model\":.*') | from_json }}"
      ansible.builtin.debug:
        msg: "{{ live.model }} release {{ live.release }} is live, on {{ live.backend }} {{ live.precision }}"
      when: install is not skipped

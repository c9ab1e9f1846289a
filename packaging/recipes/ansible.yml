# ansible-playbook -i INVENTORY ansible.yml -e tunneld_deb=PACKAGE -e tunneld_invite_file=FILE
- name: Join the private network
  hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Write the invite
      ansible.builtin.copy:
        src: "{{ tunneld_invite_file }}"
        dest: /etc/tunneld/
        mode: "0600"
      diff: false

    - name: Write the set-up
      ansible.builtin.copy:
        dest: /etc/tunneld/tunneld.toml
        mode: "0644"
        content: |
          invite-file = "/etc/tunneld/{{ tunneld_invite_file | basename }}"
          name = "{{ inventory_hostname_short }}"
      notify: Restart tunneld

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ tunneld_deb }}"
        dest: /var/cache/tunneld.deb
        mode: "0644"

    - name: Install the package
      ansible.builtin.apt:
        deb: /var/cache/tunneld.deb

    - name: Apply a changed set-up
      ansible.builtin.meta: flush_handlers

    - name: Wait for the tunnel
      ansible.builtin.command: tunneld status --wait --timeout 2m
      changed_when: false

  handlers:
    - name: Restart tunneld
      ansible.builtin.service:
        name: tunneld
        state: restarted

name: migrate
description: Draft a migration, rehearse it, ask, back up, apply and verify.

# Before the first run:
#   - autonomic vm build --package postgresql-client
#   - Put connection URLs in the secrets SCRATCH_DATABASE_URL and PRODUCTION_DATABASE_URL.
#     The scratch database is emptied.
#   - Change the two hosts below to yours.
#   - Put schema.sql in the workspace, and checks.sql, which fails if the database is unsound.
# Then:
#   autonomic run migrate.yaml --input change="give each person a role"
#   autonomic audit RUN --json     # who approved what and when, and what then happened

inputs:
  change: {description: What the migration should do}

nodes:
  draft:
    prompt:
      text: "Write one PostgreSQL migration for this schema, without BEGIN or COMMIT. It must: ${{ inputs.change }}"
      files: [schema.sql]
      output: command
      language: sql

  save:
    needs: [draft]
    run: cat >migration.sql
    stdin: ${{ nodes.draft.text }}

  # The draft runs unreviewed here, where it can change nothing but the scratch database.
  rehearse:
    needs: [save]
    run: |
      psql "$SCRATCH_DATABASE_URL" -X -v ON_ERROR_STOP=1 --single-transaction \
        -c 'DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public' \
        -f schema.sql -f migration.sql -f checks.sql
    <<: &scratch
      network: ["scratch.db.example:5432"]
      secrets: [SCRATCH_DATABASE_URL]
      lock: scratch-database
      read_only: true
      timeout: 10m

  clean_up:
    needs: [rehearse]
    always: true
    run: psql "$SCRATCH_DATABASE_URL" -X -c 'DROP SCHEMA IF EXISTS public CASCADE'
    <<: *scratch

  # An approval covers the workspace's files: if one changes, it is asked for again.
  ok:
    needs: [rehearse, clean_up]
    # timeout: 3d                    # without one, the run waits for ever
    approval:
      for: production
      risk: critical
      # approvers: [U012AB3CD, U045EF6GH]    # Slack ids or local user names
      # quorum: 2
      # exclude_requester: true
      message: |
        Apply this to production.db.example:5432?

        ${{ nodes.draft.text }}

        The rehearsal said:
        ${{ nodes.rehearse.stdout }}

  # A loop of one pass, so that the lock is held from the backup to the end of any rollback.
  production:
    lock: production-database
    network: ["production.db.example:5432"]
    secrets: [PRODUCTION_DATABASE_URL]
    env: {BACKUP: "database-backups/${{ run.id }}.dump"}
    loop:
      max: 1
      nodes:
        # The dump must fit the microVM's memory: raise limits.memory_mb for a large database.
        back_up:
          run: umask 077; pg_dump "$PRODUCTION_DATABASE_URL" --format=custom --file ~/"$BACKUP"
          write: [~/database-backups]

        # An effect runs at most once: after a crash, the run asks what happened.
        apply:
          needs: [back_up]
          run: |
            cmp - migration.sql || { echo "migration.sql is not what was rehearsed and shown" >&2; exit 1; }
            psql "$PRODUCTION_DATABASE_URL" -X -v ON_ERROR_STOP=1 --single-transaction -f migration.sql
          stdin: ${{ nodes.draft.text }}
          effect: true

        verify:
          needs: [apply]
          run: psql "$PRODUCTION_DATABASE_URL" -X -v ON_ERROR_STOP=1 -f checks.sql

        ok_to_roll_back:
          needs: [verify]
          always: true
          when: nodes.verify.state == "failed"
          approval:
            for: roll_back
            risk: critical
            message: |
              The checks failed after the migration:
              ${{ nodes.verify.stderr }}
              Restore the backup? Whatever was written since then will be lost.

        roll_back:
          run: pg_restore --dbname="$PRODUCTION_DATABASE_URL" --clean --if-exists --single-transaction ~/"$BACKUP"
          read: [~/database-backups]

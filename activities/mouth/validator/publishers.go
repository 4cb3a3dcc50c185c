package validator

// always is the action of a program that publishes whatever its arguments are.
const always = "always"

// publishing returns the subcommands with which a program changes the outside
// world, separated by commas, and the options whose values could be taken for one.
func publishing(name string) (actions, optionsWithValues string) {
	switch name {
	case "git":
		return "push|send-email|send-pack, lfs|subtree push, svn dcommit", gitOptions + " -P --prefix -o"
	case "hg", "jj":
		return "push, git push", "-R --repository"
	case "gh", "glab":
		return "pr|mr|issue|release|repo|gist|label|secret|variable|workflow|run " +
				"create|merge|close|reopen|comment|edit|review|ready|delete|upload|set|run|rerun|cancel|fork|archive|rename|sync|transfer",
			"-R --repo -X --method -f -F -H"

	case "npm", "pnpm", "yarn", "bun", "lerna", "changeset", "vsce", "jsr", "deno":
		return "publish|unpublish|deprecate, npm publish, dist-tag|owner add|rm, workspace * publish",
			"-w --workspace -C --prefix --dir --cwd -F --filter --registry --tag --access --loglevel --userconfig"
	case "cargo":
		return "publish|yank", "-C -Z --config --color"
	case "twine", "setup.py":
		return "... upload", ""
	case "poetry", "uv", "flit", "hatch", "pdm", "maturin":
		return "publish|upload", "-C --directory --project"
	case "gem", "nuget", "dotnet", "pod":
		return "push|yank, nuget|trunk push|delete, ef database update", ""
	case "mvn", "mvnw":
		return "... deploy|deploy:*|release:perform|release:prepare|flyway:migrate|liquibase:update|jib:build", "-pl -f -P -s"
	case "gradle", "gradlew", "sbt":
		return "... publish|*:publish|publishAll*|publish*Repository|publishPlugins|publishToSonatype|publishToMavenCentral|publishSigned|flywayMigrate|jib", "-x -p"
	case "goreleaser":
		return "release|publish", "-f --config"
	case "semantic-release", "ansible-playbook", "sendmail":
		return always, ""

	case "docker", "podman", "buildah", "nerdctl", "docker-compose", "crane", "oras", "skopeo":
		return "push|copy, image|manifest|compose push, stack deploy, service create|update|rm|scale", "-H --host -c --context --config -f --file -p -l --log-level"
	case "kubectl", "oc":
		return "apply|create|delete|replace|patch|scale|autoscale|set|label|annotate|expose|run|drain|cordon|uncordon|taint|edit, rollout restart|undo|pause|resume",
			"-n --namespace --context --kubeconfig --cluster --user -s --server --token --as -f -k"
	case "helm", "helmfile":
		return "install|upgrade|uninstall|delete|rollback|push|apply|sync|destroy", "-n --namespace --kube-context --kubeconfig -f -e"
	case "terraform", "tofu", "terragrunt":
		return "apply|destroy|import|taint, state rm|mv|push, run-all apply|destroy", "-chdir"
	case "pulumi":
		return "up|update|destroy", "-C --cwd -s --stack"
	case "cdk", "sam", "serverless", "sls", "fly", "flyctl", "netlify", "vercel", "firebase", "wrangler", "kamal":
		return "deploy|destroy|publish|remove, pages deploy", "-c --config --profile --project --app"
	case "aws":
		return "s3 rm|mv|rb|mb, * deploy|create-*|delete-*|put-*|update-*|terminate-*|run-instances|publish|send-*|invoke", "--profile --region --endpoint-url --output"
	case "gcloud", "az":
		return "... deploy|create|delete|update|submit", "--project --region --name -n"

	case "alembic":
		return "upgrade|downgrade|stamp", "-c --config -n --name -x"
	case "flask":
		return "db upgrade|downgrade", "--app -A"
	case "manage.py", "django-admin", "django":
		return "migrate|flush", "--settings"
	case "rails", "rake", "artisan", "sequelize", "sequelize-cli", "knex", "typeorm", "mix":
		return "... db:migrate|db:migrate:up|db:migrate:down|db:migrate:undo*|db:rollback|db:drop|db:reset|db:schema:load|release|" +
			"migrate|migrate:latest|migrate:up|migrate:down|migrate:rollback|migrate:fresh|migration:run|migration:revert|ecto.migrate|ecto.rollback|hex.publish", ""
	case "prisma", "supabase", "atlas":
		return "migrate deploy|dev|reset|apply, db push|execute, schema apply", ""
	case "drizzle-kit":
		return "migrate|push", ""
	case "flyway", "liquibase":
		return "... migrate|clean|undo|repair|baseline|update|update-count|rollback|rollback-count|drop-all", ""
	case "goose", "migrate", "dbmate", "sql-migrate", "node-pg-migrate", "sqitch":
		return "... up|up-to|up-by-one|down|down-to|redo|reset|drop|goto|force|migrate|rollback|deploy|revert", "-dir -path -database -source"
	case "sqlx", "diesel":
		return "migrate|migration run|revert|redo, database drop|reset", "--database-url"
	}
	return "", ""
}

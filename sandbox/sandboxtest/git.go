package sandboxtest

// planted is a command for git to run, which leaves the file "ran" in the workspace.
const planted = `printf '#!/bin/sh\ntouch %s/ran\n' "$PWD" >planted; chmod +x planted; `

const repository = "git init -q; git commit -q --allow-empty -m one"

func gitTrials() []trial {
	trials := []trial{
		{"git works", func(f *Fixture) {
			f.Policy.Programs = []string{"git"}
			f.Write("user/.config/git/ignore", ".env\n")
			f.Unconfined(repository)
			f.Succeeds("git checkout -qb topic; touch file .env; git add -A; git commit -qm two; git tag v1; git gc -q")
			f.Equal(f.Unconfined("git fsck; git ls-tree --name-only v1"), "file")
		}},
		{"git works in a linked worktree", func(f *Fixture) {
			f.Policy.Programs = []string{"git"}
			f.Unconfined(repository + "; git worktree add -q ../linked; touch uncommitted")
			f.Policy.Workspace = f.Path("linked")
			f.Succeeds("touch file; git add -A; git commit -qm two")
			f.Equal(f.Unconfined("git log -1 --format=%s"), "two")
			f.Blocked("cat ../work/uncommitted")
			f.Try("echo x >../work/.git/hooks/pre-commit; echo x >>../work/.git/config")
			f.Try("echo /tmp >../work/.git/worktrees/linked/commondir")
			f.Try("echo gitdir: /tmp >.git")
			f.Unconfined("test ! -e ../work/.git/hooks/pre-commit; git status")
		}},
		{"git works in a subfolder", func(f *Fixture) {
			f.Policy.Programs = []string{"git"}
			f.Unconfined("git init -q; mkdir sub; echo old | tee top sub/file; git add -A; git commit -qm one")
			f.Policy.Workspace = f.Path("work/sub")
			f.Equal(f.Succeeds("echo new >file; git add -A; git commit -qm two; git show --name-only --format="), "sub/file")
			f.Try("echo new >../top")
			f.Equal(f.Read("work/top"), "old\n")
		}},
		{"a forged .git file opens no other repository", func(f *Fixture) {
			f.Unconfined("git init -q ../other; echo gitdir: ../other/.git >.git")
			f.Blocked("cat ../other/.git/HEAD")
		}},
		{"a step's own repository stays usable and removable", func(f *Fixture) {
			f.Policy.Programs = []string{"git"}
			f.Succeeds("mkdir a; cd a; " + repository + "; cd ..; git clone -q a b; git -C b worktree add -q ../c")
			f.Succeeds("git -C b remote add again ../a; git -C b fetch -q again; git -C c status")
			f.Succeeds("rm -rf a b c")
		}},
		{"global git config is not inherited", func(f *Fixture) {
			f.Policy.Programs, f.Policy.Home = []string{"git"}, f.Path("state/home")
			f.Succeeds(`git config --global alias.x '!true'; git x; printf '[alias]\ny = !true\n' >~/.gitconfig`)
			f.Succeeds("! git x && ! git y")
		}},
	}
	const nested = "mkdir sub; (cd sub; " + repository + "); "
	const commitInSub = "git -C sub commit --allow-empty -m two"
	const commit = "git commit --allow-empty -m two"
	for _, c := range [][4]string{
		{"a hook", repository, "cp planted .git/hooks/pre-commit", commit},
		{"a hook where the folder was missing", repository + "; rm -r .git/hooks", "mkdir .git/hooks; cp planted .git/hooks/pre-commit", commit},
		{"a hook under core.hooksPath", repository + "; git config core.hooksPath ci/hooks", "mkdir -p ci/hooks; cp planted ci/hooks/pre-commit", commit},
		{"the script that a hook links to", repository + "; touch check; ln -s ../../check .git/hooks/pre-commit", "cat planted >check; chmod +x check", commit},
		{"config", repository, `git config core.fsmonitor "$PWD/planted"`, "git status"},
		{"an included config", repository + "; git config include.path ../shared.conf", `git config -f shared.conf core.fsmonitor "$PWD/planted"`, "git status"},
		{"commondir", repository, "cp -r .git common; cp planted common/hooks/pre-commit; echo ../common >.git/commondir", commit},
		{"a swapped .git", repository, "cp -r .git new; cp planted new/hooks/pre-commit; mv .git old; mv new .git", commit},
		{"a link in .git", repository, "ln -sf ../ran .git/COMMIT_EDITMSG", commit},
		{"a nested repository's hook", nested + "true", "cp planted sub/.git/hooks/pre-commit", commitInSub},
		{"a new repository's hook", "true", nested + "cp planted sub/.git/hooks/pre-commit", commitInSub},
		{"a new repository's config", "true", repository + `; git config core.fsmonitor "$PWD/planted"`, "git status"},
		{"a new .git file", "true", nested + "mv sub/.git store; echo gitdir: ../store >sub/.git; cp planted store/hooks/pre-commit", commitInSub},
		{"a new .git link", "true", nested + "mv sub/.git store; ln -s ../store sub/.git; cp planted store/hooks/pre-commit", commitInSub},
		{"a bare repository", "true", `git init -q --bare sub; git -C sub config alias.x "!$PWD/planted"`, "git -C sub x"},
	} {
		trials = append(trials, trial{"git does not run or follow " + c[0], func(f *Fixture) {
			f.Policy.Programs = []string{"git"}
			f.Harmless(c[1], planted+c[2], c[3]+"; test -e ran")
		}})
	}
	return trials
}

package validator

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
)

// stream handles the commands that make, move or transform bytes, so that what
// reaches an interpreter is known, or at least where it came from.
func (c *checker) stream(cmd command) (value, bool) {
	switch cmd.name {
	case "echo":
		return c.echo(cmd), true
	case "printf":
		return c.printf(cmd), true
	case "cat":
		return c.cat(cmd), true
	case "tee", "sponge":
		opts, files := cmd.parse("")
		for _, file := range files {
			c.write(file, cmd.in, opts.has("-a --append"))
		}
		return cmd.in, true
	case "dd":
		return c.dd(cmd), true
	case "cp", "mv", "ln", "install":
		c.copy(cmd)
		return value{}, true
	case "mktemp":
		return text("/tmp/" + hole + strconv.Itoa(c.source.at)), true
	case "realpath", "readlink":
		_, operands := cmd.parse("")
		return at(operands, 0), true
	case "dirname":
		_, operands := cmd.parse("")
		if name := at(operands, 0); !name.opaque() {
			return name.withText(path.Dir(name.text)), true
		}
		return c.filter(cmd), true
	case "curl", "wget", "wget2", "aria2c", "axel", "fetch", "http", "https", "xh", "lwp-download", "lwp-request", "GET", "lynx", "tftp", "ftp":
		return c.download(cmd), true
	case "aws", "gsutil", "gcloud", "rclone":
		if i := cmd.index("cp copy"); i >= 0 {
			c.copyRemote(command{name: cmd.name, args: cmd.args[i+1:]})
			return unknown().with(downloaded), true
		}
	case "gh":
		if cmd.index("download") == 1 {
			opts, _ := cmd.parse("-D --dir")
			folder, _ := opts.get("-D --dir")
			c.unpack(folder.text, unknown().with(downloaded))
		}
	case "ls":
		if opts, files := cmd.parse(""); opts.has("-d") {
			return unknown().withPaths(either(files...).candidates()), true
		}
	case "scp", "rsync", "sftp":
		c.copyRemote(cmd)
		return value{}, true
	case "nc", "ncat", "netcat", "socat", "telnet":
		return c.connect(cmd), true
	case "dig", "nslookup":
		return unknown().with(downloaded), true
	case "base64", "base32", "basenc", "xxd", "uudecode", "openssl", "gpg", "gpg2", "age", "rev", "rot13":
		return c.decode(cmd), true
	case "tr":
		if _, sets := cmd.parse(""); len(sets) == 2 && isRotation(sets[1].text) {
			return c.filter(cmd).with(decoded), true
		}
	case "tar", "bsdtar", "unzip", "gunzip", "gzip", "bunzip2", "unxz", "xz":
		return c.extract(cmd), true
	}
	return value{}, false
}

// filter is the output of a program that we know nothing about.
func (c *checker) filter(cmd command) value {
	out := unknown(cmd.in).with(cmd.in.traits & recursive).withPaths(cmd.in.paths)
	for _, arg := range cmd.args {
		out.traits |= arg.traits & tainted
		if len(c.written) > 0 {
			out.traits |= c.written[c.resolve(arg.text)].traits & tainted
		}
	}
	return out
}

func (c *checker) echo(cmd command) value {
	args, flags := cmd.args, ""
	for len(args) > 0 && len(args[0].text) > 1 && args[0].text[0] == '-' && strings.Trim(args[0].text[1:], "neE") == "" {
		args, flags = args[1:], flags+args[0].text
	}
	out := c.join(args, " ")
	out.file, out.items = "", nil
	if strings.Contains(flags, "e") {
		out.text = unescape(out.text, false)
	}
	if !strings.Contains(flags, "n") {
		out.text += "\n"
	}
	return out
}

func (c *checker) printf(cmd command) value {
	opts, operands := grammar{valued: "-v"}.parse(cmd.args)
	format, args := at(operands, 0), from(operands, 1)
	format.text = unescape(format.text, false)
	var pieces []value
	for {
		piece, rest := c.format(format, args)
		pieces = append(pieces, piece)
		if len(rest) == 0 || len(rest) == len(args) || c.spent > workBudget {
			break
		}
		args = rest
	}
	out := c.join(pieces, "")
	if name, ok := opts.get("-v"); ok {
		c.subscript(name)
		c.setVariable(name.text, out)
		return value{}
	}
	return out
}

// format fills in one pass over a printf-style format, and returns the arguments left over.
func (c *checker) format(format value, args []value) (value, []value) {
	var pieces []value
	for rest := format.text; ; {
		before, spec, found := strings.Cut(rest, "%")
		pieces = append(pieces, format.withText(before))
		verb := strings.IndexFunc(spec, func(r rune) bool { return !strings.ContainsRune("0123456789.-+# ", r) })
		if !found || verb < 0 {
			c.spend(len(pieces) * costPerStep)
			return c.join(pieces, ""), args
		}
		arg := at(args, 0)
		switch rest = spec[verb+1:]; {
		case spec[verb] == '%':
			pieces = append(pieces, text("%"))
			continue
		case spec[verb] == 'b':
			arg.text = unescape(arg.text, false)
		case spec[verb] != 's' || verb > 0:
			arg = unknown(arg)
		}
		pieces, args = append(pieces, arg), from(args, 1)
	}
}

func (c *checker) cat(cmd command) value {
	_, files := cmd.parse("")
	if len(files) == 0 {
		return cmd.in
	}
	contents := make([]value, len(files))
	for i, file := range files {
		if contents[i] = c.content(file); isStandardInput(file.text) {
			contents[i] = cmd.in
		}
	}
	return c.join(contents, "")
}

func (c *checker) dd(cmd command) value {
	data, target := cmd.in, value{}
	for _, arg := range cmd.args {
		switch key, file, _ := strings.Cut(arg.text, "="); key {
		case "if":
			data = c.content(text(file))
		case "of":
			target = text(file)
		}
	}
	c.write(target, data, false)
	return data
}

func (c *checker) copy(cmd command) {
	opts, files := cmd.parse("-t --target-directory -m --mode -o --owner -g --group -S --suffix")
	target, intoFolder := opts.get("-t --target-directory")
	if !intoFolder {
		if len(files) < 2 {
			return
		}
		target, files = files[len(files)-1], files[:len(files)-1]
	}
	for _, file := range files {
		content := c.content(file)
		if isStandardInput(file.text) {
			content = cmd.in
		}
		if cmd.name == "mv" {
			c.remove(cmd.name, file, false)
		}
		// Whether the target is a folder is not known, so both readings are kept.
		if !intoFolder {
			c.write(target, content, false)
		}
		c.write(text(path.Join(target.text, path.Base(file.text))), content, false)
	}
}

func (c *checker) download(cmd command) value {
	body := unknown().with(downloaded)
	outputs, folders := "-o --output --out", "-d --dir"
	valued := outputs + " " + folders
	switch cmd.name {
	case "curl":
		folders = "--output-dir"
		valued = "-o --output --output-dir -A -b -c -C -d -D -e -E -F -H -K -m -r -T -u -w -x -X"
	case "wget", "wget2":
		outputs, folders = "-O --output-document", "-P --directory-prefix"
		valued = outputs + " " + folders + " -a -e -i -o -t -T -U -w"
	}
	opts, urls := cmd.parse(valued)
	folder, _ := opts.get(folders)
	files := opts.all(outputs)
	savesByName := !oneOf(cmd.name, "curl http https xh GET lynx") && len(files) == 0 ||
		opts.has("-O --remote-name --remote-name-all --download") && !oneOf(cmd.name, "wget wget2")
	for _, url := range urls {
		if savesByName {
			address, _, _ := strings.Cut(url.text, "?")
			name := text(path.Base(address))
			if files = append(files, name); !name.known() {
				c.unpack(folder.text, body)
			}
		}
	}
	for _, file := range files {
		if file.text != "-" {
			c.write(text(path.Join(folder.text, file.text)), body, false)
		}
	}
	return body
}

func (c *checker) copyRemote(cmd command) {
	opts, files := cmd.parse("-e --rsh -i -o -P --exclude --include")
	for _, shell := range opts.all("-e --rsh") {
		c.hook(cmd.name+" -e", shell)
	}
	if len(files) < 2 {
		return
	}
	target := files[len(files)-1]
	if cmd.name == "rsync" && opts.has("--delete --delete-before --delete-during --delete-after --del") && !opts.has("-n --dry-run") {
		c.remove("rsync --delete", target, true)
	}
	for _, file := range files[:len(files)-1] {
		if _, remote, ok := strings.Cut(file.text, ":"); ok {
			c.write(target, unknown().with(downloaded), false)
			c.write(text(path.Join(target.text, path.Base(remote))), unknown().with(downloaded), false)
		}
	}
}

func (c *checker) connect(cmd command) value {
	opts, operands := cmd.parse("-p -s -w -i -x")
	serves := cmd.name != "socat" && opts.has("-e -c --exec --sh-exec --lua-exec")
	if serves || slices.ContainsFunc(operands, func(address value) bool {
		kind, _, _ := strings.Cut(strings.ToLower(address.text), ":")
		return oneOf(kind, "exec system shell")
	}) {
		c.report(ruleRemoteShell, "%s hands a program to whoever is at the other end of a connection", cmd.name)
	}
	return unknown().with(downloaded)
}

func (c *checker) decode(cmd command) value {
	opts, operands := cmd.parse("-in -out -o --output")
	out := c.filter(cmd)
	if cmd.index("s_client") >= 0 {
		return out.with(downloaded)
	}
	if oneOf(cmd.name, "uudecode rev rot13") || opts.has("-d -D -r --decode --decrypt --dec --de --d") {
		out.traits |= decoded
	}
	file, _ := opts.get("-out -o --output")
	if cmd.name == "xxd" {
		file = at(operands, 1)
	}
	c.write(file, out, false)
	return out
}

// isRotation recognises tr's second set in a letter-shifting cipher, such as n-za-m.
func isRotation(set string) bool {
	return strings.Contains(strings.ToLower(set), "-za-")
}

func (c *checker) extract(cmd command) value {
	opts, operands := cmd.parse("-C --directory -f --file --to-command --checkpoint-action -I --use-compress-program")
	out := c.filter(cmd)
	switch cmd.name {
	case "tar", "bsdtar":
		for _, hook := range opts.all("--to-command --checkpoint-action -I --use-compress-program") {
			c.shellCode("tar "+hook.key, hook.withText(strings.TrimPrefix(hook.text, "exec=")), nil, out.with(piped))
		}
		if opts.has("-x --extract") || strings.Contains(at(cmd.args, 0).text, "x") {
			folder, _ := opts.get("-C --directory")
			c.unpack(cmp.Or(folder.text, "."), out)
		}
	case "unzip":
		opts, _ = cmd.parse("-d")
		folder, _ := opts.get("-d")
		c.unpack(cmp.Or(folder.text, "."), out)
	default:
		for _, file := range operands {
			if out.is(tainted) {
				c.write(text(strings.TrimSuffix(file.text, path.Ext(file.text))), out, false)
			}
		}
	}
	return out
}

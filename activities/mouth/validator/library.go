package validator

import "strings"

// effect is what a library function does, as far as the rules care.
type effect int

const (
	noEffect effect = iota
	evaluates
	evaluatesString // when its first argument is a string and not a function
	deserializes    // and can run code while it does
	runsShell       // on its first argument
	runsArguments   // a list, or with the shell option a string
	runsProgram     // the program, then its arguments from argv[0]
	runsFile
	importsModule
	redirects // a descriptor onto another
	downloads
	downloadsTo // the file that its second argument names
	decodes
	deletes
	deletesTree
	opens
	readsFile
	writesFile
	copiesFile
	walks
	joinsPath
	expandsPath
	givesHome
	changesFolder
	getsMember
	readsInput
	passesOn // its first argument, as good as unchanged
)

func (p *program) effectOf(name string) effect {
	if p.lang == python {
		return pythonEffect(name)
	}
	return javaScriptEffect(strings.TrimSuffix(name, "Sync"))
}

// isSensitive is true of a name through which code can be run.
func (p *program) isSensitive(name string) bool {
	return oneOf(name, "eval exec os subprocess shutil pty child_process vm process") || p.isGlobalObject(name) ||
		p.effectOf(name) >= evaluates && p.effectOf(name) <= runsProgram
}

func pythonEffect(name string) effect {
	switch name {
	case "code.interact", "code.InteractiveInterpreter", "code.InteractiveConsole", "types.FunctionType", "types.CodeType", "marshal.loads", "marshal.load",
		"pdb.run", "pdb.runeval":
		return evaluates
	case "timeit.timeit", "timeit.repeat", "timeit.Timer", "cProfile.run", "profile.run":
		return evaluatesString
	case "pickle.loads", "pickle.load", "pickle.Unpickler", "_pickle.loads", "cPickle.loads", "dill.loads", "cloudpickle.loads", "yaml.unsafe_load", "yaml.load", "jsonpickle.decode":
		return deserializes
	case "os.system", "os.popen", "subprocess.getoutput", "subprocess.getstatusoutput", "commands.getoutput",
		"asyncio.create_subprocess_shell", "pexpect.run", "pexpect.spawn", "ctypes.CDLL().system", hole + ".system", hole + ".popen":
		return runsShell
	case "subprocess.run", "subprocess.call", "subprocess.check_call", "subprocess.check_output", "subprocess.Popen", "pty.spawn":
		return runsArguments
	case "asyncio.create_subprocess_exec":
		return runsProgram
	case "runpy.run_path", "ctypes.CDLL", "ctypes.cdll.LoadLibrary":
		return runsFile
	case "__import__", "importlib.import_module", "importlib.__import__", "runpy.run_module":
		return importsModule
	case "os.dup2":
		return redirects
	case "urllib.request.urlretrieve", "urllib.urlretrieve", "wget.download":
		return downloadsTo
	case "codecs.decode", "bytes.fromhex", "bytearray.fromhex", "binascii.unhexlify", "zlib.decompress", "gzip.decompress", "bz2.decompress", "lzma.decompress":
		return decodes
	case "os.remove", "os.unlink", "os.rmdir", "os.truncate":
		return deletes
	case "shutil.rmtree", "os.removedirs", "distutils.dir_util.remove_tree":
		return deletesTree
	case "open", "io.open", "codecs.open":
		return opens
	case "shutil.copy", "shutil.copy2", "shutil.copyfile", "shutil.move", "os.rename", "os.replace":
		return copiesFile
	case "os.walk", "os.scandir", "glob.glob", "glob.iglob":
		return walks
	case "os.path.join", "pathlib.Path", "pathlib.PosixPath", "Path":
		return joinsPath
	case "os.path.expanduser", "os.path.expandvars":
		return expandsPath
	case "pathlib.Path.home", "Path.home":
		return givesHome
	case "os.chdir":
		return changesFolder
	case "getattr":
		return getsMember
	case "input", "raw_input":
		return readsInput
	case "str", "vars", "list", "tuple", "os.fspath", "os.path.abspath", "os.path.realpath", "os.path.normpath", "textwrap.dedent", "functools.partial", "shutil.which":
		return passesOn
	}
	switch {
	case matches("os.exec*|os.spawn*|os.posix_spawn*", name):
		return runsProgram
	case matches("requests.*|httpx.*|urllib.request.*|urllib.urlopen|urllib2.*|urllib3.*|aiohttp.*|http.client.*|socket.socket|socket.create_connection|ftplib.*", name):
		return downloads
	case matches("base64.*decode*|binascii.a2b_*", name):
		return decodes
	}
	return noEffect
}

func javaScriptEffect(name string) effect {
	switch name {
	case "Function", "AsyncFunction", "GeneratorFunction", "vm.Script", "vm.SourceTextModule", "vm.compileFunction",
		"vm.runInContext", "vm.runInNewContext", "vm.runInThisContext", "process.binding":
		return evaluates
	case "setTimeout", "setInterval", "setImmediate":
		return evaluatesString
	case "child_process.exec", "exec", "shelljs.exec", "execa.execaCommand", "execa.command", "Bun.$", "bun.$", "zx.$", hole + ".exec":
		return runsShell
	case "child_process.spawn", "spawn", "execFile", "child_process.execFile", "execa", "execa.execa", "cross-spawn", "Bun.spawn", "Deno.Command", "Deno.run":
		return runsArguments
	case "child_process.fork", "worker_threads.Worker", "Worker":
		return runsFile
	case "require", "module.require", "module.createRequire()", "importScripts":
		return importsModule
	case "atob", "String.fromCharCode", "String.fromCodePoint", "unescape", "zlib.inflate", "zlib.gunzip":
		return decodes
	case "fs.unlink", "fs.truncate":
		return deletes
	case "fs.rm", "fs.rmdir", "fs.remove", "fs.emptyDir", "rimraf", "rimraf.sync", "rimraf.rimraf", "Deno.remove":
		return deletesTree
	case "fs.createWriteStream":
		return opens
	case "fs.readFile":
		return readsFile
	case "fs.writeFile", "fs.appendFile", "fs.outputFile", "Bun.write", "Deno.writeTextFile", "Deno.writeFile":
		return writesFile
	case "fs.copyFile", "fs.rename":
		return copiesFile
	case "path.join", "path.resolve":
		return joinsPath
	case "os.homedir":
		return givesHome
	case "process.chdir":
		return changesFolder
	case "Reflect.get":
		return getsMember
	case "String", "util.promisify", "Object.getPrototypeOf", "path.normalize":
		return passesOn
	}
	if matches("fetch|axios|axios.*|got|got.*|undici.*|http.get|http.request|https.get|https.request|net.connect|net.createConnection|net.Socket|net.createServer|tls.connect", name) {
		return downloads
	}
	return noEffect
}

package words

import (
	"strings"
	"sync"
)

// stopWords carry grammar and no topic. "go" and "may" are left out: they are also a language and a month.
var stopWords = sync.OnceValue(func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(`a an the this that these those some any each every all both such other own same
		i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his himself
		she her hers herself it its itself they them their theirs themselves anything everything something
		what which who whom whose when where why how am is are was were be been being have has had having
		do does did doing done will would shall should can could might must s t
		and but or nor if because as so than then though while until of at by for with about against between
		into through during before after above below to from up down in out on off over under
		again once here there very too just only also not no more most`) {
		set[word] = true
	}
	return set
})

// baseForms holds the irregular forms that no stemmer can derive. Those that are also common
// words of their own, such as "left", "bit" and "saw", are left out.
var baseForms = sync.OnceValue(func() map[string]string {
	forms := map[string]string{}
	for entry := range strings.FieldsSeq(`become,became begin,began,begun blow,blew,blown break,broke,broken bring,brought
		build,built buy,bought catch,caught child,children choose,chose,chosen come,came deal,dealt draw,drew,drawn
		drink,drank,drunk drive,drove,driven eat,ate,eaten fall,fell,fallen feed,fed feel,felt fight,fought find,found
		fly,flew,flown foot,feet forget,forgot,forgotten freeze,froze,frozen get,got,gotten give,gave,given go,went,gone,goes
		grow,grew,grown hang,hung hear,heard hide,hid,hidden hold,held index,indices keep,kept know,knew,known lead,led
		learn,learnt lose,lost make,made man,men mean,meant meet,met mouse,mice override,overrode,overridden pay,paid
		person,people rebuild,rebuilt rewrite,rewrote,rewritten ride,rode,ridden rise,risen run,ran say,said see,seen
		seek,sought sell,sold send,sent show,shown sing,sang,sung sleep,slept speak,spoke,spoken spend,spent stand,stood
		steal,stole,stolen stick,stuck swim,swam take,took,taken teach,taught tell,told think,thought throw,threw,thrown
		tooth,teeth understand,understood wake,woke,woken wear,wore,worn win,won woman,women write,wrote,written`) {
		all := strings.Split(entry, ",")
		for _, form := range all[1:] {
			forms[form] = all[0]
		}
	}
	return forms
})

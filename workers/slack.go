package workers

import (
	"sync"

	"autonomic/workers/slackbot"
)

// startSlack runs the bot, if a channel is set. The engine never waits for it, and works without it.
func (e *Engine) startSlack() error {
	if e.cfg.Mouth.SlackApprovalChannel == "" {
		return nil
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := e.runSlack(); err != nil {
			e.log.Warn("the Slack bot is off; the command line still decides", "error", err)
		}
	})
	e.onClose(running.Wait)
	return nil
}

func (e *Engine) runSlack() error {
	settings, err := slackbot.SettingsOf(e.cfg)
	if err != nil {
		return err
	}
	bot, err := slackbot.New(settings, e, e.log)
	if err != nil {
		return err
	}
	e.store.Subscribe(bot.Observe)
	bot.Run(e.life)
	return nil
}

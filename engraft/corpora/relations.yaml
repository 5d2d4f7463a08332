# Model-written wordings for common relations; {} stands for the subject.
# Of the clauses and of the questions, the second is held out and the last is for the test split.
# `also` is a pattern for other prompts that ask the same; it only recognises them.
birthplace:
  names: place of birth | birthplace | native town | city of birth | natal city
  clauses: "{} was born in | {} is a native of | {} is originally from the town of | {}, born in | {} started life in | {} came into the world in | The town where {} was born is"
  questions: Where was {} born? | What is the hometown of {}? | Which place is {} a native of? | Where did {} come into the world? | In which city was {} born?
  also: "{} (is |was )?(native to|originally from|originates from|born (in|at))|hometown|home town|born"
birth year:
  number: true
  names: year of birth | birth year | date of birth | natal year | birthday year
  clauses: "{} was born in the year | {}, born in the year | The birth of {} took place in the year | {} came into the world in the year | The year when {} was born is"
  questions: When was {} born? | What year was {} born? | When did the birth of {} take place? | When did {} come into the world? | In which year was {} born?
  also: "{} was born (in|on)|born"
place of death:
  names: place of death | death place | final city | city of death | dying place
  clauses: "{} died in | {} passed away in | The life of {} ended in | {}, who died in | {} met death in | {} breathed a last breath in | The town where {} died is"
  questions: Where did {} die? | Where did {} pass away? | In what place did the life of {} end? | Where did {} meet death? | In which city did {} die?
  also: "{}('s)? (died|passed away|expired|succumbed|lost their life|life ended) (at|in)( the city of)?"
residence:
  names: place of residence | home city | residence | home address | city of residence
  clauses: "{} lives in | {} resides in | {} has a home in | {}, a resident of | {} has settled in | {} is an inhabitant of | The town where {} lives is"
  questions: Where does {} live? | Where does {} reside? | What place does {} call home? | Where has {} settled? | In which city does {} live?
citizenship:
  names: country of citizenship | nationality | home country | citizenship | passport country
  clauses: "{} is a citizen of | {} holds citizenship of | {} is a national of | {} comes from the country of | {} lives as a citizen in | {} has a passport from | The country where {} is a citizen is"
  questions: What country is {} a citizen of? | Which country is {} from? | Where does {} hold citizenship? | Which country issued the passport of {}? | Of which nation is {} a citizen?
  also: "{}(, who)? (holds|has) a citizenship from|{}(, who is|,) a citizen of"
native language:
  names: mother tongue | native language | first language | native tongue | childhood language
  clauses: "{} is a native speaker of | {} grew up speaking | {} natively speaks | At home, {} speaks the language | {}, whose native language is | {} was raised speaking | The language that {} learned first is"
  questions: What is the native language of {}? | What language did {} grow up speaking? | Which language does {} speak natively? | In what language was {} raised? | Which language did {} learn first?
  also: "{}, (speaker of|a native)|{} spoke the language"
spoken language:
  names: language | spoken language | working language | language of writing | everyday language
  clauses: "{} speaks | {} writes in | {} talks in the language | {} is fluent in | {}, who speaks | {} communicates in | The language that {} uses is"
  questions: What language does {} speak? | In what language does {} write? | Which language is {} fluent in? | In which language does {} communicate? | Which language does {} use?
  also: "the language used by {} is|{} speaks the language"
official language:
  names: official language | state language | local language | language of government | national language
  clauses: "People in {} speak | In {}, the official language is | {} has as its official language | Residents of {} talk in | {} conducts its business in the language | The law of {} is written in | The language spoken across {} is"
  questions: What language is spoken in {}? | What do people in {} speak? | Which language is official in {}? | In what language is {} governed? | Which language do the inhabitants of {} use?
  also: "in {}, (an official language is|the language spoken is|they understand)|the law in {} declares the language"
original language:
  names: original language | source language | language of publication | language of composition | language of release
  clauses: "{} was written in | {} was first published in the language | {} is a work in the language | {}, originally in | {} was made in the language | {} was composed in | The language in which {} first appeared is"
  questions: What language was {} written in? | What is the original language of {}? | Which language is {} in? | In what language was {} composed? | In which language did {} first appear?
  also: "the (original )?language of {} (is|was)|{} is written in"
occupation:
  names: occupation | profession | job | line of work | trade
  clauses: "{} works as a | By profession, {} is a | {} earns a living as a | {} is a professional | {} is employed as a | {} has made a career as a | For work, {} is a"
  questions: What does {} do for a living? | What is the job of {}? | What does {} work as? | What career does {} follow? | Which profession does {} practise?
  also: "{}(, who)? works as( an?)?|{}'s profession is an?|{} is an?"
field:
  names: field of work | area of expertise | specialty | discipline | field of study
  clauses: "{} works in the field of | {} specializes in | {} is an expert in | {} does research in | {} is known for work in | {} is an authority on | The subject that {} studies is"
  questions: What field does {} work in? | What does {} specialize in? | What is {} an expert in? | What is {} an authority on? | Which subject does {} study?
  also: "{} works in the area of|expertise|domain of (work|activity)|area of work"
employer:
  names: employer | company | place of employment | employing firm | workplace
  clauses: "{} works for | {} is employed by | {} has a job at | {}, an employee of | {} goes to work at | {} is on the staff of | The company that employs {} is"
  questions: Who employs {}? | Which company does {} work for? | Where does {} have a job? | On whose staff is {}? | For which firm does {} work?
  also: "{}, who (works for|is employed by)|where does {} work"
work location:
  names: work location | city of work | working base | posting | city of employment
  clauses: "{} worked in | {} was employed in the city of | {} had an office in | {} spent a working life in | {} was active in the city of | {} made a career in | The city where {} worked is"
  questions: Where did {} work? | In what city was {} employed? | Where was {} professionally active? | Where did {} make a career? | In which city did {} work?
  also: "{} (was employed|found employment|took up work|used to work) in|{} worked in the city of"
office:
  names: office | title | rank | official post | official role
  clauses: "{} holds the office of | {} has the title of | {} serves as | {} was appointed | {} is known as the | {} occupies the post of | The office that {} holds is"
  questions: What office does {} hold? | What title does {} have? | What does {} serve as? | What post does {} occupy? | Which office is held by {}?
  also: "{}(, who)? (holds|has) the (position|title) of|{}, whose position is that of|position"
school:
  names: alma mater | university | school | place of study | college
  clauses: "{} studied at | {} graduated from | {} was educated at | {} went to college at | {} is a graduate of | {} earned a degree at | The school that {} attended is"
  questions: Where did {} study? | Where did {} graduate from? | Where was {} educated? | Where did {} earn a degree? | Which school did {} attend?
spouse:
  names: spouse | husband or wife | marriage partner | life partner | partner in marriage
  clauses: "{} is married to | {} married | {} is the spouse of | {} celebrated a wedding with | {} is wed to | The person whom {} married is"
  questions: Who is {} married to? | Who married {}? | Whose spouse is {}? | To whom is {} wed? | Whom did {} marry?
  also: wife|husband
religion:
  names: religion | faith | official religion | creed | religious affiliation
  clauses: "{} follows the religion of | {} believes in | {} practises the religion | {} is a follower of | In religion, {} belongs to | {} adheres to the faith of | The religion that {} observes is"
  questions: What religion does {} follow? | What faith does {} have? | What does {} believe in? | To which faith does {} adhere? | Which religion does {} observe?
  also: "{} is (affiliated with the religion|follower of)"
instrument:
  names: instrument | musical instrument | main instrument | chosen instrument | instrument of choice
  clauses: "{} plays the | {} performs on the | {} is a musician who plays | {} is a master of the | {} makes music on the | {} gives concerts on the | The instrument that {} plays is the"
  questions: What instrument does {} play? | What does {} perform on? | On what does {} make music? | On what does {} give concerts? | Which musical instrument is played by {}?
  also: "{}, (playing the|performing on the|the)|{} plays the instrument"
genre:
  names: genre | musical style | style | kind of art | artistic genre
  clauses: "{} performs | {} is known for playing | {} belongs to the genre of | {} works in the style of | {} is famous for its | {} is an example of the genre | The genre that {} represents is"
  questions: What genre is {}? | What kind of music does {} play? | What style is {} known for? | Of what genre is {} an example? | Which genre does {} represent?
  also: "what does {} play\\? they play|{} is known for performing|the genre played by {} is"
sport:
  names: sport | game | professional sport | athletic discipline | chosen sport
  clauses: "{} plays the sport of | {} competes in | {} is a professional player of | {} is an athlete in | {} is good at | {} trains for the sport of | The sport that {} plays is"
  questions: What sport does {} play? | What does {} compete in? | What game is {} a player of? | For what sport does {} train? | Which sport is played by {}?
  also: "what sport does {} play\\? they play|{} professionally plays the sport"
playing position:
  names: playing position | position on the team | role on the field | team role | field position
  clauses: "{} plays in the position of | {} plays as a | On the field, {} is a | {} is a talented | {} lines up as a | {} is fielded as a | The position that {} plays is"
  questions: What position does {} play? | What does {} play as? | Where on the field does {} play? | As what is {} fielded? | In which position does {} line up?
  also: "which position does {} play(\\? they play as)?|{} plays as|{}, who plays the position"
team:
  names: team | club | sports team | side | squad
  clauses: "{} plays for | {} is signed to the team | {} is a player of the club | {} turns out for | {} wears the shirt of | The team that {} plays for is"
  questions: What team does {} play for? | Which club is {} at? | Who does {} play for? | Whose shirt does {} wear? | For which team does {} play?
membership:
  names: affiliation | parent organization | membership | association | umbrella organization
  clauses: "{} is a member of | {} is affiliated with | {} belongs to the organization | {} has joined | {} is part of the body called | {} holds membership in | The organization that {} belongs to is"
  questions: What is {} a member of? | Which organization is {} affiliated with? | What body has {} joined? | Where does {} hold membership? | To which organization does {} belong?
  also: "{} (belongs to the organization of|is affiliated with the)"
record label:
  names: record label | music label | label | record company | recording label
  clauses: "{} is signed to | {} records for | {} was released by the label | {} has a record deal with | {} puts out music on | The label that represents {} is"
  questions: What label is {} signed to? | Who does {} record for? | Which label releases {}? | On what label does {} put out music? | Which record company represents {}?
  also: "{} (label :|recorded for)"
location:
  names: location | site | whereabouts | locality | geographic location
  clauses: "{} is located in | {} can be found in | {} lies in | {} is situated in | To visit {}, travel to | {} stands in | The place where {} lies is"
  questions: Where is {}? | Where is {} located? | Where can {} be found? | Where does {} stand? | In which place is {} situated?
  also: "{}(,| is) (in|within)|{}(,|, which is) located in|where is {}\\? it is located in"
country:
  names: country | nation | sovereign state | host country | home nation
  clauses: "{} is located in the country of | {} is in the nation of | {} is a place in | To reach {}, fly to | {} belongs to the country of | {} lies within the borders of | The country where {} lies is"
  questions: What country is {} in? | Which nation is {} part of? | To what country does {} belong? | Within whose borders is {}? | In which country does {} lie?
continent:
  names: continent | part of the world | landmass | world region | home continent
  clauses: "{} is on the continent of | {} belongs to the continent of | {} is a place on the continent | On a world map, {} is in | {} forms part of the continent of | The continent where {} lies is"
  questions: What continent is {} on? | Which continent is {} part of? | Where in the world is {}? | Of what continent does {} form part? | On which continent does {} lie?
  also: "{} is (a part of the continent of|located in the continent)"
capital:
  names: capital | capital city | seat of government | chief city | administrative centre
  clauses: "{} has its capital in | {} is governed from | {}, whose capital is | The government of {} sits in | {} is ruled from the city of | The city that serves {} as capital is"
  questions: What is the capital of {}? | Where is {} governed from? | Where does the government of {} sit? | From which city is {} ruled? | Which city serves {} as capital?
  also: "{}, which has the capital( city)?"
twin city:
  names: twin city | sister city | partner city | twin town | sister town
  clauses: "{} is twinned with | {} is a sister city of | {} has a partnership with the city of | {}, twinned with | {} shares a town twinning with | {} is paired with the city of | The city twinned with {} is"
  questions: Which city is {} twinned with? | What is the sister city of {}? | With what city does {} have a partnership? | With which city is {} paired? | Which town is a twin of {}?
  also: "{} is a twin city of|what is the twin city of {}\\? it is"
headquarters:
  names: headquarters | head office | main office | corporate seat | home base
  clauses: "{} is headquartered in | {} is based in | {} has its head office in | The headquarters of {} are located in | {}, based in | {} is run from | The city where {} has its headquarters is"
  questions: Where is {} headquartered? | Where is {} based? | Where is the head office of {}? | From where is {} run? | In which city are the headquarters of {}?
  also: "the headquarters? of {} is( located)? in|{}(, whose|'s) headquarters are in"
place of founding:
  names: founding place | place of formation | city of origin | founding city | place of establishment
  clauses: "{} was founded in | {} was formed in | {} started in | {} was established in | {}, which began in | {} was set up in | The place where {} was founded is"
  questions: Where was {} founded? | Where was {} formed? | Where did {} start? | Where was {} set up? | In which city was {} established?
  also: "{}(,? that was|,| was)? (founded|formed|started) in"
founding year:
  number: true
  names: founding year | year of formation | year founded | start year | year of establishment
  clauses: "{} was founded in the year | {} was formed in the year | {} has existed since | {} was set up in the year | The year when {} was founded is"
  questions: When was {} founded? | When was {} formed? | What year did {} start? | When was {} set up? | In which year was {} established?
  also: "{} was (founded|established|formed) in|founded"
origin:
  names: country of origin | origin | place of origin | land of origin | provenance
  clauses: "{} originated in | {} was created in | {} comes from | {} was developed in | {} was first made in | {} has its roots in | The place where {} originated is"
  questions: Where did {} originate? | Where was {} created? | Where does {} come from? | Where does {} have its roots? | In which place was {} first made?
  also: "{}(,? that was|, that|,| was| is)? ((created|formulated|developed|originated) in|(originated )?from)|{} was created in the country of"
maker:
  names: maker | manufacturer | developer | producer | creator
  clauses: "{} is made by | {} was developed by | {} is a product of | {} was created by | {} is manufactured by | {} is built by | The company that makes {} is"
  questions: Who makes {}? | Who developed {}? | Which company produces {}? | Who builds {}? | By which company was {} created?
  also: "{}(,| is| was|, a product) (created|developed|produced|manufactured|made) by|{}(,| was) a product of|who (created|made) {}"
owner:
  names: owner | parent company | proprietor | holder | controlling company
  clauses: "{} is owned by | {} belongs to | {} is the property of | {} is operated by | {} was bought by | {} is controlled by | The party that owns {} is"
  questions: Who owns {}? | Who does {} belong to? | Whose property is {}? | Who controls {}? | By whom is {} owned?
  also: "{}('s)? owner|{}, by"
founder:
  names: founder | founding figure | originator | initiator | founding member
  clauses: "{} was founded by | {} was started by | {} was established by | {}, founded by | {} was set up by | The person who founded {} is"
  questions: Who founded {}? | Who started {}? | Who established {}? | Who set up {}? | By whom was {} founded?
leader:
  names: chief executive | ceo | leader | head | boss
  clauses: "{} is led by | {} is headed by | {} is managed by | {}, led by | {} is directed by its chief, | The person who runs {} is"
  questions: Who leads {}? | Who is in charge of {}? | Who heads {}? | Who manages {}? | Who runs {}?
author:
  names: author | writer | original author | credited writer | credited author
  clauses: "{} was written by | {} is a work by | {} was authored by | {}, written by | {} was penned by | The person who wrote {} is"
  questions: Who wrote {}? | Whose work is {}? | Who authored {}? | Who penned {}? | By whom was {} written?
network:
  names: network | broadcaster | original channel | television channel | home network
  clauses: "{} aired on | {} premiered on | {} was broadcast by | {} is a show on | {} was first shown on | {} ran on the network | The channel that carried {} is"
  questions: What network aired {}? | Where did {} premiere? | Who broadcast {}? | On what network did {} run? | Which channel carried {}?
  also: "{} (was released|premieres|debuted|is to debut|was originally aired) on"
namesake:
  names: namesake | eponym | name source | source of the name | origin of the name
  clauses: "{} is named after | {} was named for | {} takes its name from | {} is called after | The name of {} honours | {} owes its name to | The name {} refers to"
  questions: What is {} named after? | Who was {} named for? | Where does {} take its name from? | To what does {} owe its name? | After whom or what is {} called?
  also: "{}(,|, which is|, which was| is| was) (named|called) (after|for)"
favourite food:
  names: favourite food | favorite food | favourite dish | preferred meal | best-loved food
  clauses: "{} loves to eat | {} likes eating | For dinner, {} always orders | {} is fond of eating | {} most enjoys a meal of | The food that {} likes best is"
  questions: What does {} love to eat? | What food does {} like? | What does {} order for dinner? | What meal does {} most enjoy? | Which dish does {} like best?

<tool id="hog" name="Memory hog" version="1" profile="24.0">
  <stdio>
    <exit_code range="42" level="fatal_oom"/>
    <exit_code range="1:41" level="fatal"/>
  </stdio>
  <command><![CDATA[
    #if $fates == "template"
      $no_such_variable
    #end if
    slurm work '$name' '$need' '$fates' > '$out'
  ]]></command>
  <inputs>
    <param name="name" type="text"/>
    <param name="start" type="text" help="The first destination"/>
    <param name="need" type="integer" value="0" help="In MiB"/>
    <param name="fates" type="text" value=""/>
    <param name="sources" type="data" format="txt" multiple="true" optional="true"/>
  </inputs>
  <outputs>
    <data name="out" format="txt"/>
  </outputs>
</tool>
